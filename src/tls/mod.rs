//! What the TLS clients for receivers, the database, mail and the command line share.

mod files;
mod origin;
mod pem;
mod unreadable;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

pub use self::files::{read_certificates, read_private_key, read_roots};
pub use self::origin::Origin;
pub use self::unreadable::Unreadable;

/// The largest file of trusted certificates. A system's whole bundle is about 200 KiB.
pub const MAX_BUNDLE_BYTES: u64 = 16 << 20;

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the built-in provider supports the default versions")
}

/// Returns the certificates that the system trusts, or those that `SSL_CERT_FILE` and `SSL_CERT_DIR` name.
pub fn system_certificates() -> Arc<[CertificateDer<'static>]> {
    static ALL: LazyLock<Arc<[CertificateDer<'static>]>> = LazyLock::new(|| {
        let mut all = rustls_native_certs::load_native_certs().certs;
        // People put this file together themselves, and the library skips what it does not expect in it.
        if let Some(path) = std::env::var_os("SSL_CERT_FILE")
            && let Ok(bytes) = crate::files::read_bytes(Path::new(&path), MAX_BUNDLE_BYTES)
        {
            all.extend(read_certificates(&bytes).unwrap_or_default());
            all.sort_by(|one, other| one[..].cmp(other));
            all.dedup();
        }
        all.into()
    });
    ALL.clone()
}

pub fn system_roots() -> RootCertStore {
    static ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(system_certificates().iter().cloned());
        roots
    });
    ROOTS.clone()
}
