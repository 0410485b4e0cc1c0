//! The operators that farjoin adds to DataFusion's.

mod delivery;
mod few_groups;
mod join;
mod keys;
mod once;
mod paging;
mod physical;
mod scan;
mod sort;
mod strategy;
mod substitute;
mod thin;
mod window;

pub(crate) use physical::physical_plan;
