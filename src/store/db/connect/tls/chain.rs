//! Finds a path from the server's certificate to a root, by the rules that OpenSSL applies for libpq.
//!
//! webpki cannot do this job. It refuses X.509 v1 and a self-signed certificate that is its own root,
//! both of which the PostgreSQL manual makes. It also accepts what OpenSSL refuses: an expired root,
//! a root that is no authority, and a key that is not meant for signing certificates.

use rustls::RootCertStore;
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::ParsedCertificate;
use x509_parser::prelude::{GeneralName, ParsedExtension, X509Version};

use super::certificate::{Algorithm, Certificate};
use super::error::TlsError;

/// This bounds the work that a server can cause by sending many certificates with one name.
const MAX_CANDIDATES: u32 = 64;

pub struct PathSearch<'a> {
    roots: &'a [Certificate<'a>],
    /// The certificates that the server sent besides its own.
    sent: &'a [Certificate<'a>],
    algorithms: &'a [Algorithm],
    now: UnixTime,
    candidates_left: u32,
}

/// A path that has passed every check.
pub struct VerifiedPath {
    pub has_name_constraints: bool,
}

impl<'a> PathSearch<'a> {
    pub fn new(roots: &'a [Certificate], sent: &'a [Certificate], algorithms: &'a [Algorithm], now: UnixTime) -> Self {
        Self { roots, sent, algorithms, now, candidates_left: MAX_CANDIDATES }
    }

    pub fn verify(mut self, server: &'a Certificate) -> Result<VerifiedPath, TlsError> {
        check_any(server, self.now)?;
        check_server(server)?;
        self.complete(&[server], server)
    }

    /// `path` starts at the server's certificate and ends at `last`, and all of it has been checked.
    fn complete(&mut self, path: &[&'a Certificate<'a>], last: &Certificate) -> Result<VerifiedPath, TlsError> {
        // An intermediate in the root file helps to build the path, but only a self-signed root ends it.
        if last.is_self_signed() {
            require(self.roots.iter().any(|root| root.der == last.der), last, "is not among the root certificates")?;
            return self.check_name_constraints(path, last);
        }
        let mut first_error = None;
        for issuer in self.roots.iter().chain(self.sent) {
            if !last.names_as_issuer(issuer) || path.iter().any(|used| used.der == issuer.der) {
                continue;
            }
            let too_many = || TlsError::Unusable("the server sent too many certificates".into());
            self.candidates_left = self.candidates_left.checked_sub(1).ok_or_else(too_many)?;
            let found = check_any(issuer, self.now)
                .and_then(|()| check_authority(issuer, path))
                .and_then(|()| last.check_signed_by(issuer, self.algorithms))
                .and_then(|()| self.complete(&[path, &[issuer]].concat(), issuer));
            match found {
                Ok(trusted) => return Ok(trusted),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            let issuer = last.issuer().to_string();
            untrusted(last, &format!("was issued by {issuer:?}, which is not among the root certificates"))
        }))
    }

    /// Leaves name constraints to webpki, which compares them with alternative names only. A name in
    /// the subject that OpenSSL would compare as well is therefore refused.
    fn check_name_constraints(&self, path: &[&Certificate], root: &Certificate) -> Result<VerifiedPath, TlsError> {
        let is_constrained = |authority: &&Certificate| !matches!(authority.name_constraints(), Ok(None));
        let [server, intermediates @ .., _] = path else { return Ok(VerifiedPath { has_name_constraints: false }) };
        if !path.iter().skip(1).any(is_constrained) {
            return Ok(VerifiedPath { has_name_constraints: false });
        }
        let has_dns_name = server.alternative_names().iter().any(|name| matches!(name, GeneralName::DNSName(_)));
        let has_dotted_common_name = server.subject().iter_common_name().any(|name| name.as_slice().contains(&b'.'));
        let has_email = |certificate: &&Certificate| certificate.subject().iter_email().next().is_some();
        let has_unchecked_name =
            has_dotted_common_name && !has_dns_name || intermediates.iter().chain([server]).any(has_email);

        let ask_webpki = || {
            let mut roots = RootCertStore::empty();
            roots.add(root.der.into())?;
            let intermediates: Vec<CertificateDer> = intermediates.iter().map(|issuer| issuer.der.into()).collect();
            let der = server.der.into();
            let server = ParsedCertificate::try_from(&der)?;
            verify_server_cert_signed_by_trust_anchor(&server, &roots, &intermediates, self.now, self.algorithms)
        };
        if has_unchecked_name || ask_webpki().is_err() {
            let label = server.label();
            return Err(TlsError::Unusable(format!(
                "{label} breaks its authority's name constraints, or has names outside subjectAltName"
            )));
        }
        Ok(VerifiedPath { has_name_constraints: true })
    }
}

/// These checks apply to every certificate of a path, the root included.
fn check_any(certificate: &Certificate, now: UnixTime) -> Result<(), TlsError> {
    use ParsedExtension::*;

    let validity = certificate.validity();
    let now = i64::try_from(now.as_secs()).unwrap_or(i64::MAX);
    require(now >= validity.not_before.timestamp(), certificate, "is not valid yet")?;
    require(now < validity.not_after.timestamp(), certificate, "has expired")?;

    // The other checks take an extension that cannot be read for an absent one, so they rely on this.
    let is_readable = certificate.extensions_map().is_ok()
        && (certificate.version() == X509Version::V3 || certificate.extensions().is_empty())
        && certificate.basic_constraints().is_ok()
        && certificate.key_usage().is_ok()
        && certificate.extended_key_usage().is_ok()
        && certificate.subject_alternative_name().is_ok()
        && certificate.name_constraints().is_ok();
    if !is_readable {
        return Err(TlsError::Unusable(format!("{} has a damaged extension", certificate.label())));
    }
    for extension in certificate.extensions() {
        match extension.parsed_extension() {
            ExtendedKeyUsage(usage) => require(usage.server_auth, certificate, "is not meant for TLS servers")?,
            BasicConstraints(_) | KeyUsage(_) | SubjectAlternativeName(_) | NameConstraints(_) | NSCertType(_) => {}
            // libpq does not turn on OpenSSL's checks of policies, and fetches no revocation list.
            CertificatePolicies(_) | PolicyMappings(_) | PolicyConstraints(_) | InhibitAnyPolicy(_) => {}
            CRLDistributionPoints(_) => {}
            _ => require(!extension.critical, certificate, "has an unknown critical extension")?,
        }
    }
    Ok(())
}

fn check_server(server: &Certificate) -> Result<(), TlsError> {
    let may_serve = server.extensions().iter().all(|extension| match extension.parsed_extension() {
        ParsedExtension::KeyUsage(key) => key.digital_signature() || key.key_encipherment() || key.key_agreement(),
        ParsedExtension::NSCertType(kind) => kind.ssl_server(),
        _ => true,
    });
    require(may_serve, server, "is not meant for TLS servers")
}

/// Checks that `authority` may issue certificates. `below` is the path from the server's certificate to the one that it
/// issued.
fn check_authority(authority: &Certificate, below: &[&Certificate]) -> Result<(), TlsError> {
    let constraints = authority.basic_constraints().ok().flatten().map(|extension| extension.value);
    let usage = authority.key_usage().ok().flatten().map(|extension| extension.value);
    let is_authority = match constraints {
        Some(constraints) => constraints.ca,
        // Only a root may lack basicConstraints: if it is X.509 v1, which has no extensions, or if it has a keyUsage
        // instead.
        None => authority.is_self_signed() && (authority.version() == X509Version::V1 || usage.is_some()),
    };
    require(is_authority, authority, "is not an authority's")?;
    require(usage.is_none_or(|usage| usage.key_cert_sign()), authority, "may not sign certificates")?;

    let intermediates = below.iter().skip(1).filter(|issuer| issuer.subject().as_raw() != issuer.issuer().as_raw());
    let limit = constraints.and_then(|constraints| constraints.path_len_constraint);
    let fits = limit.is_none_or(|limit| intermediates.count() as u64 <= limit.into());
    require(fits, authority, "has more intermediates below it than its path length allows")
}

fn require(holds: bool, certificate: &Certificate, otherwise: &str) -> Result<(), TlsError> {
    if holds { Ok(()) } else { Err(untrusted(certificate, otherwise)) }
}

fn untrusted(certificate: &Certificate, why: &str) -> TlsError {
    TlsError::Unusable(format!("{} {why}", certificate.label()))
}
