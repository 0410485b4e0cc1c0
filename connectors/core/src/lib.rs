//! The contract between farjoin and the databases that it reads and writes.
//!
//! A [`Connector`] opens [`Connection`]s, which move statements and rows. What those statements
//! say is up to the connection's [`Dialect`]: it describes [`Table`]s, and it prints the
//! [`query`] tree, in which the planner has already decided what may be sent.

mod address;
mod blocking;
mod builder;
mod connection;
pub mod dialect;
mod error;
mod link;
mod literal;
mod log;
mod name;
mod pool;
mod printer;
pub mod query;
mod table;
mod text;
pub mod values;
mod write;

pub use address::{Secret, expand_variables, is_variable};
pub use blocking::{BatchSender, blocking_batches, run_blocking};
pub use builder::{BatchBuilder, Cell};
pub use connection::{Batches, Connection, Connector, Layout, Request, Row};
pub use dialect::Dialect;
pub use error::{Error, Result};
pub use link::{Link, used_bytes};
pub use literal::Fit;
pub use log::{Log, Purpose, RemoteStatement};
pub use name::{Name, TableName, quoted};
pub use pool::Pool;
pub use table::{Column, Compares, Domain, Lookup, Precision, Table, TableEntry};
pub use text::ValueText;
pub use write::{Load, Parameters, Writer};

/// Most rows in a batch that a connector returns.
pub const BATCH_ROWS: usize = 8192;
/// A batch also ends once its values take this many bytes.
pub const BATCH_BYTES: usize = 4 << 20;
