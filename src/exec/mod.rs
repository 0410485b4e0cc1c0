//! The operators that farjoin adds to DataFusion's, and what one statement holds while it runs.

mod delivery;
mod grace;
pub(crate) mod join;
mod keys;
mod paging;
pub(crate) mod reader;
pub(crate) mod run;
pub(crate) mod scan;
mod spool;
mod strategy;
