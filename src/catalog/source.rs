//! An attached database.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use async_trait::async_trait;
use farjoin_connector::{Connection, Connector, Pool, Secret};

use super::password::{Prompt, Prompting};
use crate::settings::{self, JoinReduction, bad_value};
use crate::statement::Options;
use crate::{Error, Result};

const DEFAULT_MAX_CONNECTIONS: usize = 8;
const OPTIONS: [&str; 6] =
    ["READ_ONLY", "READ_WRITE", "MAX_CONNECTIONS", "TEMP_TABLES", "IN_CLAUSE_MAX_KEYS", "JOIN_REDUCTION"];

#[derive(Debug)]
pub(crate) struct SourceOptions {
    /// As they were written.
    pub given: Options,
    pub writable: bool,
    pub max_connections: usize,
    pub temp_tables: bool,
    pub in_clause_max_keys: Option<NonZeroUsize>,
    pub join_reduction: Option<JoinReduction>,
}

impl SourceOptions {
    pub fn new(given: &Options) -> Result<Self> {
        let mut options = Self {
            given: given.clone(),
            writable: false,
            max_connections: DEFAULT_MAX_CONNECTIONS,
            temp_tables: true,
            in_clause_max_keys: None,
            join_reduction: None,
        };
        for (option, value) in given {
            let option = option.to_uppercase();
            let outcome = match option.as_str() {
                "READ_ONLY" => settings::switch(value).map(|on| options.writable = !on),
                "READ_WRITE" => settings::switch(value).map(|on| options.writable = on),
                "MAX_CONNECTIONS" => {
                    settings::positive(value).map(|most| options.max_connections = most.get().min(1024))
                }
                "TEMP_TABLES" => settings::switch(value).map(|on| options.temp_tables = on),
                "IN_CLAUSE_MAX_KEYS" => settings::positive(value).map(|most| options.in_clause_max_keys = Some(most)),
                "JOIN_REDUCTION" => settings::join_reduction(value).map(|mode| options.join_reduction = Some(mode)),
                _ => return Err(Error::unknown("ATTACH option", &option, OPTIONS)),
            };
            outcome.map_err(|wanted| bad_value(&option, value, wanted))?;
        }
        Ok(options)
    }
}

#[derive(Debug)]
pub(crate) struct Source {
    pub name: Arc<str>,
    /// Orders the sources. A statement takes its connections in this order, so no two wait for each other.
    pub rank: u64,
    pub pool: Pool,
    pub nearby: bool,
    /// With no literal password. A program's own connector has none.
    pub stored_address: Option<String>,
    pub options: SourceOptions,
}

/// The connector that `ATTACH` would use for an address.
pub fn connector_for(address: &Secret) -> Result<Arc<dyn Connector>, farjoin_connector::Error> {
    connector(address, false)
}

fn connector(address: &Secret, writable: bool) -> Result<Arc<dyn Connector>, farjoin_connector::Error> {
    let (scheme, rest) = address.expose().split_once(':').unwrap_or((address.expose(), ""));
    Ok(match scheme {
        "sqlite" if writable => Arc::new(farjoin_sqlite::Sqlite::create(rest)),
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

/// Stands for a remembered source that this program has no connector for.
#[derive(Debug)]
struct Absent;

#[async_trait]
impl Connector for Absent {
    async fn connect(&self) -> farjoin_connector::Result<Box<dyn Connection>> {
        Err(farjoin_connector::Error::Address("it was attached through a connector that this program lacks".to_owned()))
    }
}

impl Source {
    pub fn at(name: &str, address: &Secret, options: &Options, prompt: &Prompt) -> Result<Self> {
        let options = SourceOptions::new(options)?;
        let connector = connector(address, options.writable).map_err(|error| failure(&name.into(), error))?;
        Ok(Self::new(name, connector, options, prompt))
    }

    pub(super) fn remembered(name: &str, address: Option<String>, options: &Options, prompt: &Prompt) -> Result<Self> {
        let options = SourceOptions::new(options)?;
        let connector = address.as_ref().and_then(|address| connector(&Secret::new(address), options.writable).ok());
        Ok(Self { stored_address: address, ..Self::new(name, connector.unwrap_or(Arc::new(Absent)), options, prompt) })
    }

    pub fn new(name: &str, connector: Arc<dyn Connector>, options: SourceOptions, prompt: &Prompt) -> Self {
        static RANK: AtomicU64 = AtomicU64::new(0);
        Self {
            name: name.into(),
            rank: RANK.fetch_add(1, Ordering::Relaxed),
            nearby: connector.is_nearby(),
            stored_address: connector.stored_address(),
            pool: Pool::new(name, Arc::new(Prompting::new(name, connector, prompt)), options.max_connections),
            options,
        }
    }

    pub fn failure(&self, error: farjoin_connector::Error) -> Error {
        failure(&self.name, error)
    }
}

fn failure(name: &Arc<str>, error: farjoin_connector::Error) -> Error {
    Error::Source { name: Arc::clone(name), cause: Arc::new(error), sql: None }
}
