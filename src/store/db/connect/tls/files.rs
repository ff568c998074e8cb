//! The root certificates, client certificate and key that the URL names or `~/.postgresql` holds.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;

use super::certificate::Certificate;
use crate::store::db::connect::parameters::Parameters;
use crate::tls::{MAX_BUNDLE_BYTES, Unreadable};
use crate::{files, tls};

pub type Roots = Arc<[CertificateDer<'static>]>;

pub struct CertificateFiles {
    roots: RootSource,
    /// The parameter or variable that names revocation lists.
    revocation_origin: Option<&'static str>,
    default_revocation_list: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

enum RootSource {
    System,
    Named(PathBuf),
    /// This file is used if it exists.
    Default(Option<PathBuf>),
}

impl CertificateFiles {
    pub fn locate(parameters: &Parameters) -> Self {
        let in_home = |file| parameters.in_home(".postgresql").map(|directory| directory.join(file));
        let roots = match parameters.path("sslrootcert") {
            Some(path) if path.as_os_str() == "system" => RootSource::System,
            Some(path) => RootSource::Named(path),
            None => RootSource::Default(in_home("root.crt")),
        };
        let revocation = ["sslcrl", "sslcrldir"].into_iter().find(|name| parameters.bytes(name).is_some());
        let sends_certificate = parameters.bytes("sslcertmode").is_none_or(|mode| mode != "disable");
        Self {
            roots,
            revocation_origin: revocation.map(|name| parameters.origin(name)),
            default_revocation_list: in_home("root.crl"),
            certificate: parameters.path("sslcert").or_else(|| in_home("postgresql.crt")).filter(|_| sends_certificate),
            key: parameters.path("sslkey").or_else(|| in_home("postgresql.key")),
        }
    }

    pub fn names_system_roots(&self) -> bool {
        matches!(self.roots, RootSource::System)
    }

    /// Returns `None` if no root certificate is named and the default file does not exist.
    pub fn roots(&self) -> anyhow::Result<Option<Roots>> {
        const NO_LISTS: &str = "certificate revocation lists are not supported";
        if let Some(origin) = self.revocation_origin {
            bail!("{origin} is set, but {NO_LISTS}");
        }
        let path = match &self.roots {
            RootSource::System => return Ok(Some(tls::system_certificates())),
            RootSource::Named(path) => path,
            RootSource::Default(Some(path)) if path.exists() => path,
            RootSource::Default(_) => return Ok(None),
        };
        if let Some(list) = self.default_revocation_list.as_ref().filter(|list| list.exists()) {
            bail!("{} exists, but {NO_LISTS}", list.display());
        }
        let roots = read_certificates(path).with_context(|| format!("cannot use sslrootcert {}", path.display()))?;
        Ok(Some(roots.into()))
    }

    /// Returns `None` if there is no client certificate. The server then decides whether it needs one.
    pub fn identity(
        &self,
        roots: &[CertificateDer],
        provider: &CryptoProvider,
    ) -> anyhow::Result<Option<CertifiedKey>> {
        let Some(path) = self.certificate.as_ref().filter(|path| path.exists()) else { return Ok(None) };
        let unusable = || format!("cannot use sslcert {}", path.display());
        let mut chain = read_certificates(path).with_context(unusable)?;
        let key_path = self.key.as_ref().context("sslcert needs sslkey")?;
        let key = read_key(key_path).and_then(|key| Ok(provider.key_provider.load_private_key(key)?));
        let key = key.with_context(|| format!("cannot use sslkey {}", key_path.display()))?;

        // rustls's own comparison of the two cannot read an X.509 v1 certificate.
        let is_own = |der: &CertificateDer| {
            Certificate::parse(der)
                .is_ok_and(|it| key.public_key().is_none_or(|public| *public == *it.public_key().raw))
        };
        let Some(index) = chain.iter().position(is_own) else {
            bail!("sslkey {} is not the key of sslcert {}", key_path.display(), path.display());
        };
        // A PKCS#7 bundle has no order.
        chain[..=index].rotate_right(1);
        if chain.len() == 1 {
            let own = Certificate::parse(&chain[0]).with_context(unusable)?;
            let intermediates = intermediates_above(&own, roots);
            chain.extend(intermediates);
        }
        Ok(Some(CertifiedKey::new(chain, key)))
    }
}

/// Returns the intermediates in the root file that lead up from `own`. OpenSSL sends these with a client certificate
/// that has no chain.
fn intermediates_above(own: &Certificate, roots: &[CertificateDer]) -> Vec<CertificateDer<'static>> {
    let parsed = roots.iter().filter_map(|der| Certificate::parse(der).ok());
    let candidates: Vec<_> = parsed.filter(|certificate| !certificate.is_self_signed()).collect();
    let issuer_of = |child: &Certificate| candidates.iter().find(|issuer| child.names_as_issuer(issuer));
    let issuers = std::iter::successors(issuer_of(own), |child| issuer_of(child)).take(candidates.len());
    issuers.map(|issuer| issuer.der.to_vec().into()).collect()
}

fn read_certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    tls::read_certificates(&files::read_bytes(path, MAX_BUNDLE_BYTES)?).map_err(Unreadable::into_cause)
}

fn read_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    let metadata = fs::metadata(path)?;
    // A key that root owns may be shared with a group.
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    ensure!(metadata.mode() & forbidden == 0, "others have access to it; chmod 600 it, or 640 if root owns it");
    tls::read_private_key(&files::read_bytes(path, MAX_BUNDLE_BYTES)?).map_err(|problem| match problem {
        Unreadable::EncryptedKey => problem.into_cause().context("sslpassword is not supported"),
        _ => problem.into_cause(),
    })
}
