//! The ODBC connector of farjoin. Values travel in UTF-8.

mod address;
mod calls;
mod connection;
mod cursor;
mod describe;
mod fetch;
mod insert;
mod profile;
mod registry;

use std::sync::Arc;

use async_trait::async_trait;
use farjoin_connector::{Connection, Connector, Error, Result, Secret, run_blocking};

/// A database behind an ODBC driver, named by a connection string.
#[derive(Debug)]
pub struct Odbc {
    address: address::Address,
    /// One that was typed, and so has no variables in it.
    password: Option<Secret>,
}

impl Odbc {
    /// Takes `DSN=name;…` or `Driver={name};…`. It does not connect.
    pub fn new(connection_string: &Secret) -> Result<Self> {
        Ok(Self { address: address::Address::parse(connection_string.expose())?, password: None })
    }
}

#[async_trait]
impl Connector for Odbc {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        let mut address = self.address.expanded()?;
        self.password.iter().for_each(|password| address.default_to("PWD", password.expose()));
        Ok(Box::new(run_blocking(move || connection::OdbcConnection::open(address)).await?))
    }

    fn with_password(&self, password: Secret) -> Option<Arc<dyn Connector>> {
        Some(Arc::new(Self { address: self.address.clone(), password: Some(password) }))
    }

    fn stored_address(&self) -> Option<String> {
        Some(format!("odbc:{}", self.address.without_secrets()))
    }

    fn is_nearby(&self) -> bool {
        self.address.get("Server").is_some_and(|server| matches!(server, "localhost" | "127.0.0.1" | "::1"))
    }
}

fn failure(error: odbc_api::Error) -> Error {
    let odbc_api::Error::Diagnostics { record, .. } = &error else { return Error::refused(error.to_string()) };
    let (state, message) =
        (record.state.as_str(), String::from_utf8_lossy(&record.message).trim_end_matches(['\0', '\n']).to_owned());
    // MariaDB's driver files a killed or lost connection under the general state, with its own number.
    let is_lost = matches!(record.native_error, 1053 | 1927 | 2002 | 2003 | 2006 | 2013) && message.contains("[ma-");
    if is_lost || ["08", "57P", "HYT"].iter().any(|class| state.starts_with(class)) {
        Error::Unreachable { message: format!("the link broke: {message}"), cause: None }
    } else {
        Error::Refused { message, sqlstate: Some(state.to_owned()) }
    }
}
