//! TLS and PEM helpers shared by the clients for receivers, the database and the command line.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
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

/// Returns PEM text without indentation or byte order marks, which concatenated files may have on any line. PEM is
/// ASCII, so the encoding of any comments around its blocks does not matter.
pub fn pem_text(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    Vec::from_iter(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim())).join("\n")
}

/// Parses the certificates of a PEM file, or the single certificate of a DER file.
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

/// Parses the first private key of a PEM file, or the key of a DER file.
pub fn read_private_key(bytes: &[u8]) -> Option<PrivateKeyDer<'static>> {
    let from_der = || PrivateKeyDer::try_from(bytes.to_vec()).ok();
    PrivateKeyDer::from_pem_slice(pem_text(bytes).as_bytes()).ok().or_else(from_der)
}

/// Like [`read_certificates`], and also checks that each certificate can be used as a trust anchor.
pub fn read_roots(bytes: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = read_certificates(bytes)?;
    ensure!(all.iter().all(|der| webpki::anchor_from_trusted_cert(der).is_ok()), "it holds a damaged certificate");
    Ok(all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bundle_of_files_that_each_start_with_a_byte_order_mark_loses_no_certificate() {
        let made =
            ["a.example", "b.example"].map(|name| rcgen::generate_simple_self_signed([name.into()]).unwrap().cert);
        let bundle = String::from_iter(made.iter().map(|certificate| format!("\u{feff}{}", certificate.pem())));
        assert_eq!(read_roots(bundle.as_bytes()).unwrap(), made.map(|certificate| certificate.der().clone()));
    }
}
