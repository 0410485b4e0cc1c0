//! libpq's `sslmode`s on rustls.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use farjoin_connector::{Error, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc5912 as signatures;

use crate::address::Address;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl SslMode {
    pub fn of(address: &Address) -> Result<Self> {
        let modes = [
            ("disable", Self::Disable),
            ("allow", Self::Allow),
            ("prefer", Self::Prefer),
            ("require", Self::Require),
            ("verify-ca", Self::VerifyCa),
            ("verify-full", Self::VerifyFull),
        ];
        match (address.choice("sslmode", &modes)?, address.get("sslrootcert")) {
            (None | Some(Self::VerifyFull), Some("system")) => Ok(Self::VerifyFull),
            (Some(_), Some("system")) => Err(Error::Address("sslrootcert=system needs sslmode=verify-full".to_owned())),
            (mode, _) => Ok(mode.unwrap_or(Self::Prefer)),
        }
    }
}

/// The file that a keyword names, or else its namesake in `~/.postgresql` if that exists.
fn file(address: &Address, keyword: &str, default: &str) -> Option<PathBuf> {
    let at_home = || Some(std::env::home_dir()?.join(".postgresql").join(default)).filter(|path| path.exists());
    address.get(keyword).map(PathBuf::from).or_else(at_home)
}

fn unusable(path: &Path, problem: impl std::fmt::Display) -> Error {
    Error::Address(format!("cannot use {}: {problem}", path.display()))
}

fn read_all<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    T::pem_file_iter(path).and_then(Iterator::collect).map_err(|error| unusable(path, error))
}

pub(crate) fn connector(address: &Address, mode: SslMode) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "its successor needs more than a C compiler to build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let trust = if mode == SslMode::Disable { None } else { trust(address, mode, &provider)? };
    let verifier = Verifier { trust, checks_name: mode == SslMode::VerifyFull, provider: Arc::clone(&provider) };
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.expect("ring supports them").dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let config = match file(address, "sslcert", "postgresql.crt").filter(|_| mode != SslMode::Disable) {
        None => builder.with_no_client_auth(),
        Some(certificate) => {
            let key =
                file(address, "sslkey", "postgresql.key").ok_or_else(|| unusable(&certificate, "sslkey is not set"))?;
            let private = PrivateKeyDer::from_pem_file(&key).map_err(|error| unusable(&key, error))?;
            builder
                .with_client_auth_cert(read_all(&certificate)?, private)
                .map_err(|error| unusable(&certificate, error))?
        }
    };
    Ok(config)
}

/// The hash of a server's certificate that RFC 5929 binds a login to.
pub(crate) fn end_point(certificate: &CertificateDer) -> Option<Vec<u8>> {
    Some(match x509_cert::Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        signatures::SHA_384_WITH_RSA_ENCRYPTION | signatures::ECDSA_WITH_SHA_384 => {
            Sha384::digest(certificate).to_vec()
        }
        signatures::SHA_512_WITH_RSA_ENCRYPTION | signatures::ECDSA_WITH_SHA_512 => {
            Sha512::digest(certificate).to_vec()
        }
        signatures::SHA_1_WITH_RSA_ENCRYPTION
        | signatures::SHA_256_WITH_RSA_ENCRYPTION
        | signatures::ECDSA_WITH_SHA_256 => Sha256::digest(certificate).to_vec(),
        _ => return None,
    })
}

/// Where a root certificate is at hand, libpq checks the chain in every mode.
fn trust(address: &Address, mode: SslMode, provider: &Arc<CryptoProvider>) -> Result<Option<Trust>> {
    let (path, certificates) = match file(address, "sslrootcert", "root.crt") {
        Some(path) if path == Path::new("system") => (path, rustls_native_certs::load_native_certs().certs),
        Some(path) => (path.clone(), read_all(&path)?),
        None if mode < SslMode::VerifyCa => return Ok(None),
        None => {
            let fix = "set sslrootcert to a file, or to system for the machine's own roots";
            return Err(Error::Address(format!("there is no root certificate to check the server's against; {fix}")));
        }
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    let revoked = file(address, "sslcrl", "root.crl").map(|path| read_all(&path)).transpose()?.unwrap_or_default();
    let chain =
        WebPkiServerVerifier::builder_with_provider(Arc::new(roots), Arc::clone(provider)).with_crls(revoked).build();
    Ok(Some(Trust { chain: chain.map_err(|error| unusable(&path, error))?, roots: certificates }))
}

#[derive(Debug)]
struct Trust {
    chain: Arc<WebPkiServerVerifier>,
    roots: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    checks_name: bool,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let verified = trust.chain.verify_server_cert(certificate, intermediates, name, ocsp, now);
        match verified {
            // The name is checked last, so the chain is good.
            Err(rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            // A self-signed certificate given as the root calls itself an authority, which webpki refuses of a server.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_))) if trust.roots.contains(certificate) => {
                if self.checks_name {
                    rustls::client::verify_server_name(&certificate.try_into()?, name)?;
                }
                Ok(ServerCertVerified::assertion())
            }
            verified => verified,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
