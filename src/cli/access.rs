//! The flags for a subscription's client certificate, authority and OAuth2 client.

use std::path::Path;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rustls::pki_types::PrivateKeyDer;

use crate::model::input::{Edit, Object};
use crate::model::subscription::{CertificateFields, OAuth2Fields, SubscriptionFields};
use crate::tls::Unreadable;
use crate::{files, tls};

/// The most that is read of a file with a secret, a key or certificates.
pub const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "For receivers that ask for more")]
pub struct AccessFlags {
    /// The client certificate, with its chain
    #[arg(long, value_name = "FILE")]
    client_certificate: Option<String>,
    /// Its private key, not encrypted
    #[arg(long, value_name = "FILE")]
    client_key: Option<String>,
    /// An authority that this subscription alone trusts
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// Send a bearer token from this OAuth2 server, by client credentials
    #[arg(long, value_name = "URL")]
    oauth2_token_url: Option<String>,
    #[arg(long, value_name = "ID")]
    oauth2_client_id: Option<String>,
    #[arg(long, value_name = "FILE")]
    oauth2_client_secret_file: Option<String>,
    /// With spaces between
    #[arg(long, value_name = "TEXT")]
    oauth2_scope: Option<String>,
    #[arg(long, value_name = "TEXT")]
    oauth2_audience: Option<String>,
}

fn read_flag_file<T>(flag: &str, path: &str, parse: impl FnOnce(Vec<u8>) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let parsed = files::read_file_or_pipe(Path::new(path), MAX_FILE_BYTES).map_err(Into::into).and_then(parse);
    parsed.with_context(|| format!("cannot use {path} as {flag}"))
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64.encode(der))
}

/// Reads a file of certificates, and returns them as PEM.
fn certificates(flag: &str, path: &str) -> anyhow::Result<String> {
    read_flag_file(flag, path, |bytes| {
        let all = tls::read_certificates(&bytes).map_err(Unreadable::into_cause)?;
        Ok(all.iter().map(|der| pem("CERTIFICATE", der)).collect())
    })
}

fn key_as_pem(bytes: Vec<u8>) -> anyhow::Result<String> {
    let key = tls::read_private_key(&bytes).map_err(Unreadable::into_cause)?;
    let label = match key {
        PrivateKeyDer::Pkcs1(_) => "RSA PRIVATE KEY",
        PrivateKeyDer::Sec1(_) => "EC PRIVATE KEY",
        _ => "PRIVATE KEY",
    };
    Ok(pem(label, key.secret_der()))
}

impl AccessFlags {
    /// An empty value clears a whole group of fields: the client certificate with its key, the authority, or (for an
    /// empty token URL or client secret) the OAuth2 client.
    pub fn add_to(&self, body: &mut SubscriptionFields) -> anyhow::Result<()> {
        body.client_certificate = self.client_certificate()?;
        body.oauth2 = self.oauth2()?;
        body.ca = match self.ca.as_deref() {
            None => None,
            Some("") => Some(None),
            Some(path) => Some(Some(certificates("--ca", path)?)),
        };
        Ok(())
    }

    fn client_certificate(&self) -> anyhow::Result<Edit<Object<CertificateFields>>> {
        Ok(match (self.client_certificate.as_deref(), self.client_key.as_deref()) {
            (None, None) => None,
            (Some(""), _) | (_, Some("")) => Some(None),
            (certificate_file, key_file) => Some(Some(Object(CertificateFields {
                certificate: certificate_file.map(|path| certificates("--client-certificate", path)).transpose()?,
                key: key_file.map(|path| read_flag_file("--client-key", path, key_as_pem)).transpose()?,
            }))),
        })
    }

    fn oauth2(&self) -> anyhow::Result<Edit<Object<OAuth2Fields>>> {
        let secret_file = self.oauth2_client_secret_file.as_deref();
        if self.oauth2_token_url.as_deref() == Some("") || secret_file == Some("") {
            return Ok(Some(None));
        }
        let read_secret =
            |path| read_flag_file("--oauth2-client-secret-file", path, |bytes| Ok(files::require_text(&bytes)?));
        let client = OAuth2Fields {
            token_url: self.oauth2_token_url.clone(),
            client_id: self.oauth2_client_id.clone(),
            client_secret: secret_file.map(read_secret).transpose()?,
            scope: self.oauth2_scope.clone().map(Some),
            audience: self.oauth2_audience.clone().map(Some),
            client_secret_file: None,
        };
        Ok((client != OAuth2Fields::default()).then_some(Some(Object(client))))
    }
}
