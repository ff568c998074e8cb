//! `sslmode` and `sslrootcert`, with the meanings that libpq gives them.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, bail};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;

use crate::{files, tls};

pub fn configure(mode: Option<&str>, root_file: Option<&str>) -> anyhow::Result<(SslMode, ClientConfig)> {
    let roots = || match root_file {
        None | Some("system") => Ok(tls::system_roots()),
        Some(path) => files::read_text(Path::new(path), 16 << 20)
            .map_err(anyhow::Error::from)
            .and_then(|pem| tls::read_roots(&pem))
            .with_context(|| format!("cannot use sslrootcert {path}")),
    };
    let any_name = |roots| {
        let verifier = AnyName { roots, algorithms: tls::provider().signature_verification_algorithms };
        tls::builder().dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth()
    };
    let given_roots = || root_file.map(|_| roots()).transpose();
    Ok(match mode.unwrap_or(if root_file == Some("system") { "verify-full" } else { "prefer" }) {
        "disable" => (SslMode::Disable, any_name(None)),
        "allow" | "prefer" => (SslMode::Prefer, any_name(given_roots()?)),
        "require" => (SslMode::Require, any_name(given_roots()?)),
        "verify-ca" => (SslMode::Require, any_name(Some(roots()?))),
        "verify-full" => (SslMode::Require, tls::builder().with_root_certificates(roots()?).with_no_client_auth()),
        _ => bail!("sslmode must be one of disable, allow, prefer, require, verify-ca, verify-full"),
    })
}

/// Takes a certificate for any name: from these authorities, or with none given from anyone.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, chain, now, self.algorithms.all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
