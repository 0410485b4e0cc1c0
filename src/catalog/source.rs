//! An attached database.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use farjoin_connector::{Connector, Pool, Secret};

use crate::settings::{self, JoinReduction, bad_value};
use crate::statement::Options;
use crate::{Error, Result};

const DEFAULT_MAX_CONNECTIONS: usize = 8;
const OPTIONS: [&str; 5] = ["READ_ONLY", "MAX_CONNECTIONS", "TEMP_TABLES", "IN_CLAUSE_MAX_KEYS", "JOIN_REDUCTION"];

#[derive(Debug)]
pub(crate) struct Source {
    pub name: Arc<str>,
    /// Orders the sources. A statement takes its connections in this order, so no two wait for each other.
    pub rank: u64,
    pub pool: Pool,
    pub nearby: bool,
    pub temp_tables: bool,
    pub in_clause_max_keys: Option<NonZeroUsize>,
    pub join_reduction: Option<JoinReduction>,
}

/// The connector that `ATTACH` would use for an address.
pub fn connector_for(address: &Secret) -> Result<Arc<dyn Connector>, farjoin_connector::Error> {
    let (scheme, rest) = address.expose().split_once(':').unwrap_or((address.expose(), ""));
    Ok(match scheme {
        "sqlite" => Arc::new(farjoin_sqlite::Sqlite::new(rest)),
        #[cfg(any(feature = "odbc", feature = "system-odbc"))]
        "odbc" => Arc::new(farjoin_odbc::Odbc::new(&Secret::new(rest))?),
        _ if matches!(scheme, "postgres" | "postgresql") || scheme.contains('=') => {
            Arc::new(farjoin_postgres::Postgres::new(address)?)
        }
        _ => {
            let forms = "an address starts with postgresql://, sqlite: or odbc:, or is PostgreSQL's key=value pairs";
            return Err(farjoin_connector::Error::Address(forms.to_owned()));
        }
    })
}

impl Source {
    pub fn at(name: &str, address: &Secret, options: &Options) -> Result<Self> {
        Self::new(name, connector_for(address).map_err(|error| failure(&name.into(), error))?, options)
    }

    pub fn new(name: &str, connector: Arc<dyn Connector>, options: &Options) -> Result<Self> {
        static RANK: AtomicU64 = AtomicU64::new(0);
        let (mut connections, mut temp_tables, mut in_clause_max_keys, mut join_reduction) =
            (DEFAULT_MAX_CONNECTIONS, true, None, None);
        for (option, value) in options {
            let option = option.to_uppercase();
            let outcome = match option.as_str() {
                "READ_ONLY" => settings::switch(value).and_then(|on| on.then_some(()).ok_or("only true")),
                "MAX_CONNECTIONS" => settings::positive(value).map(|most| connections = most.get().min(1024)),
                "TEMP_TABLES" => settings::switch(value).map(|on| temp_tables = on),
                "IN_CLAUSE_MAX_KEYS" => settings::positive(value).map(|most| in_clause_max_keys = Some(most)),
                "JOIN_REDUCTION" => settings::join_reduction(value).map(|mode| join_reduction = Some(mode)),
                _ => return Err(Error::unknown("ATTACH option", &option, OPTIONS)),
            };
            outcome.map_err(|wanted| bad_value(&option, value, wanted))?;
        }
        Ok(Self {
            name: name.into(),
            rank: RANK.fetch_add(1, Ordering::Relaxed),
            nearby: connector.is_nearby(),
            pool: Pool::new(name, connector, connections),
            temp_tables,
            in_clause_max_keys,
            join_reduction,
        })
    }

    pub fn failure(&self, error: farjoin_connector::Error) -> Error {
        failure(&self.name, error)
    }
}

fn failure(name: &Arc<str>, error: farjoin_connector::Error) -> Error {
    Error::Source { name: Arc::clone(name), cause: Arc::new(error), sql: None }
}
