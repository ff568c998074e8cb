//! The flags for a subscription's client certificate, authority and OAuth2 client.

use std::path::{Path, PathBuf};

use anyhow::Context;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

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
    client_key: Option<PathBuf>,
    /// An authority that this subscription alone trusts
    #[arg(long, value_name = "FILE")]
    ca: Option<String>,
    /// Send a bearer token from this OAuth2 server, by client credentials
    #[arg(long, value_name = "URL")]
    oauth2_token_url: Option<String>,
    #[arg(long, value_name = "ID")]
    oauth2_client_id: Option<String>,
    #[arg(long, value_name = "FILE")]
    oauth2_client_secret_file: Option<PathBuf>,
    /// With spaces between
    #[arg(long, value_name = "TEXT")]
    oauth2_scope: Option<String>,
    #[arg(long, value_name = "TEXT")]
    oauth2_audience: Option<String>,
}

fn read<T>(flag: &str, path: &Path, make: impl FnOnce(Vec<u8>) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let made = files::read_bytes(path, 1 << 20).map_err(Into::into).and_then(make);
    made.with_context(|| format!("cannot use {} as {flag}", path.display()))
}

/// As PEM, whatever the file has.
fn certificates(flag: &str, path: &str) -> anyhow::Result<String> {
    let pem = |der: &[u8]| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64.encode(der));
    read(flag, path.as_ref(), |bytes| Ok(tls::read_certificates(&bytes)?.iter().map(|der| pem(der)).collect()))
}

impl AccessFlags {
    /// An empty certificate, authority or token URL clears all that belongs to it.
    pub fn into_fields(self) -> anyhow::Result<SubscriptionFields> {
        let key =
            self.client_key.map(|path| read("--client-key", &path, |bytes| Ok(tls::pem_text(&bytes)))).transpose()?;
        let client_certificate = match (self.client_certificate.as_deref(), key) {
            (None, None) => None,
            (Some(""), _) => Some(None),
            (path, key) => {
                let certificate = path.map(|path| certificates("--client-certificate", path)).transpose()?;
                Some(Some(Object(CertificateFields { certificate, key })))
            }
        };
        let secret = |bytes: Vec<u8>| files::text(&bytes).map(Into::into).context("it is not UTF-8 text");
        let client = OAuth2Fields {
            token_url: self.oauth2_token_url,
            client_id: self.oauth2_client_id,
            client_secret: self
                .oauth2_client_secret_file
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
            oauth2: (client != OAuth2Fields::default())
                .then(|| (client.token_url.as_deref() != Some("")).then_some(Object(client))),
            ..SubscriptionFields::default()
        })
    }
}
