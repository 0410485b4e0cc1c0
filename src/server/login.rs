//! From a new socket to a known user: TLS, the start-up message and SCRAM.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use farjoin_connector::Name;
use itertools::Itertools;
use pgwire::api::auth::sasl::scram::{
    SCRAM_ITERATIONS, ScramSecret, ScramServerAuth, gen_salted_password, random_nonce,
};
use pgwire::messages::PgWireFrontendMessage;
use pgwire::messages::startup::{Authentication, NegotiateProtocolVersion, PasswordMessageFamily};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

use super::Options;
use super::wire::{self, Fault, Inbox, MAX_LOGIN_BYTES, Outbox, Outcome, Socket};
use crate::access::Access;
use crate::catalog::User;
use crate::session::access::{ADMIN, verifier};
use crate::{Database, Error, Result};

const VERSION: u32 = 3 << 16;
const CANCEL: u32 = 80_877_102;
const WANTS_TLS: u32 = 80_877_103;
const WANTS_GSS: u32 = 80_877_104;

pub(super) struct Gate {
    admin: String,
    tls: Option<TlsAcceptor>,
    needs_tls: bool,
    scram: ScramServerAuth,
    /// Gives an unknown user a salt that stays the same, as a known one's does.
    pepper: String,
    pub timeout: Duration,
}

/// What a new socket has asked for.
pub(super) enum Greeting {
    Cancel((i32, i32)),
    Start(Box<Visitor>),
}

pub(super) struct Visitor {
    pub inbox: Inbox,
    pub outbox: Outbox,
    pub parameters: BTreeMap<String, String>,
    version: u32,
    is_encrypted: bool,
}

/// Reads `SCRAM-SHA-256$iterations:salt$stored key:server key`.
fn secret(verifier: &str) -> Option<ScramSecret> {
    let (_, iterations, salt, stored_key, server_key) = verifier.split(['$', ':']).collect_tuple()?;
    let [salt, stored_key, server_key] = [salt, stored_key, server_key].map(|text| BASE64_STANDARD.decode(text).ok());
    Some(ScramSecret::Verifier {
        salt: salt?,
        iterations: iterations.parse().ok()?,
        stored_key: stored_key?,
        server_key: server_key?,
    })
}

impl Gate {
    pub fn new(options: &Options, is_loopback: bool) -> Result<Self> {
        let (mut scram, mut tls, needs_tls) = (ScramServerAuth::new(), None, !is_loopback && !options.allow_plaintext);
        if let Some((chain_path, key_path)) = &options.tls {
            let pem = std::fs::read(chain_path).map_err(|error| Error::file(chain_path, error))?;
            let chain =
                CertificateDer::pem_slice_iter(&pem).try_collect().map_err(|error| Error::file(chain_path, error))?;
            let key = PrivateKeyDer::from_pem_file(key_path).map_err(|error| Error::file(key_path, error))?;
            #[allow(deprecated, reason = "its successor needs more than a C compiler to build")]
            let config = ServerConfig::builder_with_provider(Arc::new(crypto::ring::default_provider()))
                .with_safe_default_protocol_versions()
                .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
            tls = Some(TlsAcceptor::from(Arc::new(config.map_err(|error| Error::file(chain_path, error))?)));
            // A certificate whose signature names no hash cannot be bound to.
            let _ = scram.configure_certificate(&pem);
        } else if needs_tls {
            let advice = "give --tls-cert and --tls-key, or waive it with --allow-plaintext";
            return Err(Error::invalid(format!(
                "listening on {} is not loopback, and needs TLS; {advice}",
                options.listen
            )));
        }
        Ok(Self {
            admin: verifier(&options.password)?,
            tls,
            needs_tls,
            scram,
            pepper: random_nonce(),
            timeout: options.login_timeout,
        })
    }

    /// Nothing is read ahead here, so no byte that came in the clear is taken for one that came through TLS.
    pub async fn greet(&self, socket: TcpStream) -> Outcome<Greeting> {
        let (mut socket, mut is_encrypted): (Box<dyn Socket>, _) = (Box::new(socket), false);
        loop {
            let mut packet = Vec::new();
            wire::read_body(&mut socket, MAX_LOGIN_BYTES, &mut packet).await?;
            let numbers =
                packet.as_chunks().0.iter().map(|bytes| u32::from_be_bytes(*bytes)).skip(1).take(3).collect_vec();
            match (&numbers[..], &self.tls) {
                ([CANCEL, id, key], _) => return Ok(Greeting::Cancel((id.cast_signed(), key.cast_signed()))),
                ([WANTS_TLS], Some(tls)) if !is_encrypted => {
                    socket.write_all(b"S").await?;
                    (socket, is_encrypted) = (Box::new(tls.accept(socket).await?), true);
                }
                ([WANTS_TLS | WANTS_GSS], _) if !is_encrypted => socket.write_all(b"N").await?,
                ([version, ..], _) => {
                    let texts =
                        packet[8..].split(|byte| *byte == 0).map(|text| String::from_utf8_lossy(text).into_owned());
                    let (parameters, (inbox, outbox)) =
                        (texts.tuples().filter(|(name, _)| !name.is_empty()).collect(), wire::split(socket));
                    return Ok(Greeting::Start(Box::new(Visitor {
                        inbox,
                        outbox,
                        parameters,
                        version: *version,
                        is_encrypted,
                    })));
                }
                _ => return Err(Fault::Gone),
            }
        }
    }

    fn secret_of(&self, user: &str, account: Option<&User>) -> Outcome<ScramSecret> {
        let known = match account {
            _ if user == ADMIN => secret(&self.admin),
            Some(account) => secret(&account.verifier),
            _ => None,
        };
        let salt = gen_salted_password(user, self.pepper.as_bytes(), 1)
            .map_err(Fault::protocol)?
            .into_iter()
            .take(16)
            .collect();
        Ok(known.unwrap_or_else(|| {
            ScramSecret::verifier_from_salted_password(salt, random_nonce().into(), SCRAM_ITERATIONS)
        }))
    }

    pub async fn admit(&self, visitor: &mut Visitor, database: &Database) -> Outcome<Access> {
        let extensions =
            visitor.parameters.extract_if(.., |name, _| name.starts_with("_pq_.")).map(|(name, _)| name).collect_vec();
        if visitor.version >> 16 != VERSION >> 16 {
            return Err(Fault::Fatal("0A000", "only version 3 of the protocol is spoken".to_owned()));
        } else if self.needs_tls && !visitor.is_encrypted {
            return Err(Fault::Fatal(
                "28000",
                "this server takes only connections with TLS; use sslmode=require".to_owned(),
            ));
        } else if visitor.version != VERSION || !extensions.is_empty() {
            visitor.outbox.send(NegotiateProtocolVersion::new(VERSION.cast_signed(), extensions))?;
        }
        let user = Name::fold(visitor.parameters.get("user").ok_or_else(|| Fault::protocol("no user is named"))?);
        let (mut scram, account) = (self.scram.clone(), database.0.catalog()?.user(&user).cloned());
        scram.set_channel_binding_supported(visitor.is_encrypted);
        let mechanisms =
            ["SCRAM-SHA-256-PLUS", "SCRAM-SHA-256"].into_iter().skip(usize::from(!scram.supports_channel_binding()));
        let first = visitor.ask(Authentication::SASL(mechanisms.map(str::to_owned).collect())).await?;
        let first = first.into_sasl_initial_response().map_err(Fault::protocol)?.data.unwrap_or_default();
        let (challenge, exchange) = scram
            .on_client_first_message_with_secret(&first, self.secret_of(&user, account.as_ref())?)
            .map_err(Fault::protocol)?;
        let proof = visitor
            .ask(Authentication::SASLContinue(challenge.into()))
            .await?
            .into_sasl_response()
            .map_err(Fault::protocol)?;
        let wrong = |_| Fault::Fatal("28P01", format!("password authentication failed for user \"{user}\""));
        visitor
            .outbox
            .send(Authentication::SASLFinal(exchange.on_client_final_message(&proof.data).map_err(wrong)?.into()))?;
        visitor.outbox.send(Authentication::Ok)?;
        Ok(if user == ADMIN { Access::Admin } else { Access::Reader(user, account.map_or(0, |account| account.id)) })
    }
}

impl Visitor {
    async fn ask(&mut self, question: Authentication) -> Outcome<PasswordMessageFamily> {
        self.outbox.send(question)?;
        self.outbox.flush().await?;
        match self.inbox.next(MAX_LOGIN_BYTES).await? {
            PgWireFrontendMessage::PasswordMessageFamily(answer) => Ok(answer),
            _ => Err(Fault::protocol("a password was expected")),
        }
    }
}
