//! What every TLS client here starts from: receivers, the database, the mail server and the command line.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use x509_parser::prelude::{FromDer, X509Certificate};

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

/// PEM is ASCII, so the encoding of the comments around it does not matter. Its lines may be indented.
pub fn pem_text(bytes: &[u8]) -> String {
    Vec::from_iter(encoding_rs::UTF_8.decode(bytes).0.lines().map(str::trim)).join("\n")
}

/// The certificates of a PEM file, or the one of a DER file.
pub fn read_certificates(bytes: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    if matches!(X509Certificate::from_der(bytes), Ok(([], _))) {
        return Ok(vec![bytes.to_vec().into()]);
    }
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem_text(bytes).as_bytes()).collect();
    let all = all.ok().context("it is not valid PEM, which needs its line breaks")?;
    ensure!(!all.is_empty(), "it holds no certificate (expected PEM, starting with -----BEGIN CERTIFICATE-----)");
    ensure!(all.iter().all(|der| X509Certificate::from_der(der).is_ok()), "it holds a damaged certificate");
    Ok(all)
}

/// As [`read_certificates`], each fit to be a trust anchor.
pub fn read_roots(bytes: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = read_certificates(bytes)?;
    ensure!(all.iter().all(|der| webpki::anchor_from_trusted_cert(der).is_ok()), "it holds a damaged certificate");
    Ok(all)
}
