//! A SQL federation engine that joins a short list here to a huge table over there.
//!
//! farjoin sends the small side's distinct keys to the source, so that only matching rows travel.
//! A query returns what it would return if every table had first been copied to this machine.
//!
//! ```
//! use std::sync::Arc;
//!
//! use farjoin::arrow::array::{AsArray, Int64Array, RecordBatch};
//! use farjoin::arrow::datatypes::Int64Type;
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("shop.db");
//! # rusqlite::Connection::open(&path)?.execute_batch(
//! #     "CREATE TABLE orders (customer integer, amount integer);
//! #      INSERT INTO orders VALUES (1, 10), (2, 20), (2, 5), (3, 30)")?;
//! let database = farjoin::Database::in_memory()?;
//! let session = database.session();
//! session.execute(&format!("ATTACH 'sqlite:{}' AS shop", path.display())).await?;
//!
//! let customers = RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![2, 3])) as _)])?;
//! session.register_batches("customers", vec![customers]).await?;
//!
//! let sql = "SELECT sum(amount) FROM customers c JOIN shop.orders o ON o.customer = c.id WHERE amount >= $1";
//! let batches = session.query(sql).bind(10).collect().await?;
//! assert_eq!(batches[0].column(0).as_primitive::<Int64Type>().value(0), 50);
//! # Ok(())
//! # }
//! ```

mod access;
mod batches;
mod bind;
mod catalog;
mod context;
mod database;
mod error;
mod exec;
mod files;
mod planner;
mod progress;
mod refresh;
mod rows;
mod run;
mod semantics;
#[cfg(feature = "server")]
pub mod server;
mod session;
mod settings;
mod spelling;
mod statement;
mod store;
mod subscription;

pub use {arrow, datafusion, farjoin_connector as connector};

pub use catalog::source::connector_for;
pub use database::Database;
pub use datafusion::scalar::ScalarValue;
pub use error::{Error, Reason, Result};
pub use farjoin_connector::{Purpose, RemoteStatement, ValueText};
pub use files::text::{TextFormat, TextPiece};
pub use progress::Progress;
pub use rows::Rows;
pub use semantics::type_name;
pub use session::{Query, Session, TransactionState};
pub use statement::script::{Lexeme, Script};

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Manual;

/// The key of field metadata that marks a column whose rows are lines to show as they are, as those of `EXPLAIN`.
pub const PREFORMATTED: &str = "farjoin.preformatted";
