//! What every TLS client here starts from: receivers, the database, the mail server and the command line.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}

pub fn builder() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("the built-in provider supports the default versions")
}

pub fn system_roots() -> RootCertStore {
    static ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        roots
    });
    ROOTS.clone()
}

/// The certificates of a PEM file, each fit to be a trust anchor.
pub fn read_roots(pem: &str) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let lines: Vec<&str> = pem.lines().map(str::trim).collect();
    let mut roots = Vec::new();
    for certificate in CertificateDer::pem_slice_iter(lines.join("\n").as_bytes()) {
        let certificate = certificate.ok().context("it is not valid PEM")?;
        RootCertStore::empty().add(certificate.clone()).context("it holds a damaged certificate")?;
        roots.push(certificate);
    }
    ensure!(!roots.is_empty(), "it holds no certificate (expected PEM, starting with -----BEGIN CERTIFICATE-----)");
    Ok(roots)
}
