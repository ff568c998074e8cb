//! TLS to the database: `sslmode` and the related parameters, with the meanings that libpq gives them.

mod certificate;
mod chain;
mod error;
mod files;
mod names;
mod verifier;

use std::io;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, ClientConnection, SupportedProtocolVersion};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use self::certificate::Certificate;
pub use self::error::TlsError;
use self::files::CertificateFiles;
use self::verifier::LibpqVerifier;
use super::parameters::{Parameters, is_one};

/// The protocol name that a server must agree to when TLS starts without a request.
const ALPN: &[u8] = b"postgresql";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct TlsSettings {
    pub mode: SslMode,
    /// Whether the handshake starts without the protocol's request, as PostgreSQL 17 allows.
    pub is_direct: bool,
    sends_sni: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
    files: CertificateFiles,
}

impl TlsSettings {
    pub fn read(parameters: &Parameters) -> anyhow::Result<Self> {
        use SslMode::*;

        let files = CertificateFiles::locate(parameters);
        let modes = [
            ("disable", Disable),
            ("allow", Allow),
            ("prefer", Prefer),
            ("require", Require),
            ("verify-ca", VerifyCa),
            ("verify-full", VerifyFull),
        ];
        let default = if files.names_system_roots() { VerifyFull } else { Prefer };
        let mode = parameters.choice("sslmode", &modes)?.unwrap_or(default);
        ensure!(
            mode == VerifyFull || !files.names_system_roots(),
            "{}=system needs sslmode=verify-full, since anyone can get a certificate from a public authority",
            parameters.origin("sslrootcert")
        );
        let is_direct = parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])? == Some(true);
        ensure!(mode >= Require || !is_direct, "{}=direct needs sslmode=require", parameters.origin("sslnegotiation"));
        let sends_sni = parameters.bytes("sslsni").is_none_or(is_one);
        Ok(Self { mode, is_direct, sends_sni, versions: read_versions(parameters)?, files })
    }

    /// Reads the certificate files anew, so replacing them needs no restart.
    pub async fn handshake(&self, tcp: TcpStream, host_name: Option<&str>) -> anyhow::Result<TlsStream<TcpStream>> {
        let config = self.client_config(host_name).map_err(|error| TlsError::Unusable(format!("{error:#}")))?;
        // This name serves only for SNI, which rustls does not send for an address.
        let name = host_name.and_then(|name| ServerName::try_from(name.to_owned()).ok());
        let name = name.unwrap_or(tcp.peer_addr()?.ip().into());
        let stream = TlsConnector::from(Arc::new(config)).connect(name, tcp).await.map_err(explain)?;
        if self.is_direct && stream.get_ref().1.alpn_protocol() != Some(ALPN) {
            bail!(TlsError::Unusable("the server does not support sslnegotiation=direct".into()));
        }
        Ok(stream)
    }

    fn client_config(&self, host_name: Option<&str>) -> anyhow::Result<ClientConfig> {
        let roots = match (self.files.roots()?, self.mode) {
            (None, SslMode::VerifyFull) => Some(crate::tls::system_certificates()),
            (None, SslMode::VerifyCa) => {
                bail!("sslmode=verify-ca needs a root certificate; set sslrootcert, or create ~/.postgresql/root.crt")
            }
            (roots, _) => roots,
        };
        let name = match self.mode {
            SslMode::VerifyFull => {
                Some(host_name.context("sslmode=verify-full needs a host besides hostaddr")?.to_owned())
            }
            _ => None,
        };
        let provider = crate::tls::provider();
        let identity = self.files.identity(roots.as_deref().unwrap_or_default(), &provider)?;
        let verifier = LibpqVerifier { roots, name, algorithms: provider.signature_verification_algorithms };
        let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&self.versions)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_sni;
        if self.is_direct {
            config.alpn_protocols.push(ALPN.to_vec());
        }
        Ok(config)
    }
}

fn read_versions(parameters: &Parameters) -> anyhow::Result<Vec<&'static SupportedProtocolVersion>> {
    const NAMES: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
    let minor = |parameter, default| match parameters.text(parameter)? {
        None => Ok(default),
        Some(text) => (NAMES.iter().position(|name| name.eq_ignore_ascii_case(text)))
            .with_context(|| format!("{} must be one of {}", parameters.origin(parameter), NAMES.join(", "))),
    };
    let allowed = minor("ssl_min_protocol_version", 2)?..=minor("ssl_max_protocol_version", 3)?;
    let supported = [(3, &TLS13), (2, &TLS12)].into_iter();
    let versions: Vec<_> = supported.filter(|(minor, _)| allowed.contains(minor)).map(|(_, version)| version).collect();
    let maximum = parameters.origin("ssl_max_protocol_version");
    ensure!(!versions.is_empty(), "{maximum} must be at least TLSv1.2, and not below ssl_min_protocol_version");
    Ok(versions)
}

/// A broken connection stays an I/O error, after which the next host is tried.
fn explain(error: io::Error) -> anyhow::Error {
    match error.get_ref().and_then(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(cause) => TlsError::from(cause).into(),
        None => anyhow::Error::from(error).context("the TLS handshake failed"),
    }
}

/// Returns the value that ties a SCRAM login to this connection's certificate.
pub fn channel_binding(connection: &ClientConnection) -> Option<Vec<u8>> {
    Certificate::parse(connection.peer_certificates()?.first()?).ok()?.end_point_hash()
}
