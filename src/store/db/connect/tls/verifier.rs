//! Plugs our checks of the server's certificate into rustls.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, Error, SignatureScheme};

use super::certificate::Certificate;
use super::chain::PathSearch;
use super::files::Roots;
use super::names;

/// Verifies the database's certificate by libpq's rules. In every mode the server must prove that it holds the
/// certificate's key, because channel binding relies on that.
///
/// The handshake signatures are checked against the bare public key, since rustls's own functions reject an X.509 v1
/// certificate.
#[derive(Debug)]
pub struct LibpqVerifier {
    /// Without roots, any certificate is accepted.
    pub roots: Option<Roots>,
    /// The host that the certificate must be for, under `verify-full`.
    pub name: Option<String>,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for LibpqVerifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.roots.is_some() || self.name.is_some() {
            let server = Certificate::parse(server)?;
            let roots = readable(self.roots.as_deref().unwrap_or_default());
            let sent = readable(sent);
            let path = PathSearch::new(&roots, &sent, self.algorithms.all, now).verify(&server)?;
            if let Some(host) = &self.name {
                names::check(&server, &path, host)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        // In TLS 1.2 a scheme does not fix the curve, so it maps to several algorithms.
        let mapped = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = mapped.flat_map(|(_, algorithms)| algorithms.iter().copied());
        if Certificate::parse(server)?.has_signed(message, signed.signature(), algorithms) {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let server = Certificate::parse(server)?;
        verify_tls13_signature_with_raw_key(message, &server.public_key().raw.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn readable<'a>(certificates: &'a [CertificateDer]) -> Vec<Certificate<'a>> {
    certificates.iter().filter_map(|der| Certificate::parse(der).ok()).collect()
}
