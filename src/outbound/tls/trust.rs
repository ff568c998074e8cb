//! Verifies the certificates of receivers and token servers.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};

use super::failure;
use crate::tls;

/// Returns a configuration that trusts the system's CAs and `authorities`.
pub fn config_with_roots<'a>(authorities: impl IntoIterator<Item = &'a CertificateDer<'static>>) -> ClientConfig {
    let mut roots = tls::system_roots();
    let configured = Vec::from_iter(authorities.into_iter().cloned());
    roots.add_parsable_certificates(configured.iter().cloned());
    let roots = Arc::new(roots);
    let mut config = tls::builder().with_root_certificates(roots.clone()).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    // Building the verifier fails only if there is no root certificate at all.
    if let Ok(webpki) = WebPkiServerVerifier::builder_with_provider(roots, tls::provider()).build() {
        config.dangerous().set_certificate_verifier(Arc::new(ReceiverVerifier { webpki, configured }));
    }
    config
}

/// rustls's verifier, with one exception: a server may present a configured CA certificate as its own. `openssl req
/// -x509` marks a self-signed certificate as a CA, and other clients accept that.
#[derive(Debug)]
struct ReceiverVerifier {
    webpki: Arc<WebPkiServerVerifier>,
    configured: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for ReceiverVerifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.webpki.verify_server_cert(server, sent, name, ocsp, now) {
            // webpki checks the validity period before it reports this error, so only the name is left to check.
            Err(Error::InvalidCertificate(problem))
                if matches!(failure::webpki_error(&problem), Some(webpki::Error::CaUsedAsEndEntity))
                    && self.configured.contains(server) =>
            {
                verify_server_name(&ParsedCertificate::try_from(server)?, name)
                    .map(|()| ServerCertVerified::assertion())
            }
            result => result,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls12_signature(message, server, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.webpki.verify_tls13_signature(message, server, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.webpki.supported_verify_schemes()
    }
}
