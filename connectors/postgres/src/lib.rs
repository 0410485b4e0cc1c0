//! The PostgreSQL connector of farjoin: binary COPY, decoded straight into Arrow.

mod address;
mod connect;
mod connection;
pub mod copy;
mod decode;
pub mod encode;
mod packed;
mod password_file;
pub mod replication;
mod socket;
mod tls;
pub mod types;

use std::sync::Arc;

use async_trait::async_trait;
pub use decode::binary_value;
use farjoin_connector::{Connection, Connector, Result, Secret};

/// A PostgreSQL database, addressed as libpq would address it.
#[derive(Debug)]
pub struct Postgres {
    address: address::Address,
    /// One that was typed, and so has no variables in it.
    password: Option<Secret>,
}

impl Postgres {
    /// Takes a `postgresql://` URL or `key=value` pairs. It does not connect.
    pub fn new(address: &Secret) -> Result<Self> {
        Ok(Self { address: address::Address::parse(address.expose())?, password: None })
    }

    fn resolved(&self) -> Result<address::Address> {
        let mut address = self.address.resolve()?;
        self.password.iter().try_for_each(|password| address.set("password", password.expose().to_owned()))?;
        Ok(address)
    }
}

#[async_trait]
impl Connector for Postgres {
    async fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(Box::new(connect::connect(&self.resolved()?).await?))
    }

    fn with_password(&self, password: Secret) -> Option<Arc<dyn Connector>> {
        Some(Arc::new(Self { address: self.address.clone(), password: Some(password) }))
    }

    fn stored_address(&self) -> Option<String> {
        Some(self.address.without_password())
    }

    fn is_nearby(&self) -> bool {
        let nearby = |host: &address::Host| {
            host.is_socket()
                || host.name == "localhost"
                || host.name.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback())
        };
        self.address.resolve().and_then(|address| address.hosts()).is_ok_and(|hosts| hosts.iter().all(nearby))
    }
}
