//! Whom a subscription trusts.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use super::failure;
use crate::tls;

/// Trusts the system's authorities and these.
pub fn trusting<'a>(authorities: impl IntoIterator<Item = &'a CertificateDer<'static>>) -> ClientConfig {
    let (mut roots, given) = (tls::system_roots(), Vec::from_iter(authorities.into_iter().cloned()));
    roots.add_parsable_certificates(given.iter().cloned());
    let roots = Arc::new(roots);
    let mut config = tls::builder().with_root_certificates(roots.clone()).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    // This fails only if there is no authority at all.
    if let Ok(usual) = WebPkiServerVerifier::builder_with_provider(roots, tls::provider()).build() {
        config.dangerous().set_certificate_verifier(Arc::new(Verifier { usual, given }));
    }
    config
}

/// As rustls's own, but a server may show the very authority that was given. `openssl req -x509` marks a self-signed
/// certificate as one, and other clients take it.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    given: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(server, sent, name, ocsp, now) {
            // webpki has checked its dates before it finds this.
            Err(Error::InvalidCertificate(problem))
                if matches!(failure::of_webpki(&problem), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.given.contains(server) =>
            {
                verify_server_name(&ParsedCertificate::try_from(server)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, server, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, server, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
