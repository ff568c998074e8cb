//! The flags for a subscription's client certificate, authority and OAuth2 client.

use std::path::Path;

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rustls::pki_types::PrivateKeyDer;

use crate::model::input::Object;
use crate::model::subscription::{CertificateFields, OAuth2Fields, SubscriptionFields};
use crate::{files, tls};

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

fn read<T>(flag: &str, path: &str, make: impl FnOnce(Vec<u8>) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let made = files::read_bytes(Path::new(path), 1 << 20).map_err(Into::into).and_then(make);
    made.with_context(|| format!("cannot use {path} as {flag}"))
}

fn pem(label: &str, der: &[u8]) -> String {
    format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", BASE64.encode(der))
}

/// As PEM, whatever the file has.
fn certificates(flag: &str, path: &str) -> anyhow::Result<String> {
    read(flag, path, |bytes| Ok(tls::read_certificates(&bytes)?.iter().map(|der| pem("CERTIFICATE", der)).collect()))
}

fn key(bytes: Vec<u8>) -> anyhow::Result<String> {
    Ok(match PrivateKeyDer::try_from(&*bytes) {
        Ok(PrivateKeyDer::Pkcs1(_)) => pem("RSA PRIVATE KEY", &bytes),
        Ok(PrivateKeyDer::Sec1(_)) => pem("EC PRIVATE KEY", &bytes),
        Ok(_) => pem("PRIVATE KEY", &bytes),
        Err(_) => tls::pem_text(&bytes),
    })
}

impl AccessFlags {
    /// An empty certificate, key, authority, token URL or client secret clears all that belongs to it.
    pub fn into_fields(self) -> anyhow::Result<SubscriptionFields> {
        let client_certificate = match (self.client_certificate.as_deref(), self.client_key.as_deref()) {
            (None, None) => None,
            (Some(""), _) | (_, Some("")) => Some(None),
            (certificate_file, key_file) => Some(Some(Object(CertificateFields {
                certificate: certificate_file.map(|path| certificates("--client-certificate", path)).transpose()?,
                key: key_file.map(|path| read("--client-key", path, key)).transpose()?,
            }))),
        };
        let clears_client = [&self.oauth2_token_url, &self.oauth2_client_secret_file].contains(&&Some(String::new()));
        let secret = |bytes: Vec<u8>| files::text(&bytes).map(Into::into).context("it is not UTF-8 text");
        let client = OAuth2Fields {
            token_url: self.oauth2_token_url,
            client_id: self.oauth2_client_id,
            client_secret: self
                .oauth2_client_secret_file
                .filter(|_| !clears_client)
                .map(|path| read("--oauth2-client-secret-file", &path, secret))
                .transpose()?,
            scope: self.oauth2_scope.map(Some),
            audience: self.oauth2_audience.map(Some),
            client_secret_file: None,
        };
        let ca = self.ca.map(|path| (!path.is_empty()).then(|| certificates("--ca", &path)).transpose());
        Ok(SubscriptionFields {
            client_certificate,
            ca: ca.transpose()?,
            oauth2: match clears_client {
                true => Some(None),
                false => (client != OAuth2Fields::default()).then_some(Some(Object(client))),
            },
            ..SubscriptionFields::default()
        })
    }
}
