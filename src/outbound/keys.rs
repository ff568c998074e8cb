//! Works out which signing keys, certificates and client secret a request must use at present.

use std::path::Path;

use bytes::Bytes;
use secrecy::SecretSlice;

use super::SendError;
use super::key_files::FileContents;
use crate::files;
use crate::model::failure::CredentialFailure;
use crate::model::secret::{Secret, Signing, trimmed};
use crate::model::subscription::{Access, Format, KeyMaterial, Subscription};
use crate::model::time::Timestamp;
use crate::tls::Origin;

fn text_in(bytes: &[u8], what: &str) -> Result<String, SendError> {
    let text = files::text(bytes).ok_or_else(|| SendError::failed(CredentialFailure::NotText { file: what.into() }));
    text.map(|text| trimmed(&text).into())
}

fn secret_in(bytes: &[u8], what: &str) -> Result<Secret, SendError> {
    text_in(bytes, what)?.parse::<Secret>().map_err(|problem| {
        SendError::failed(CredentialFailure::InvalidSecret { file: Some(what.into()), problem: problem.to_string() })
    })
}

/// Reads a file with a signing secret.
pub fn read_secret(path: &Path, what: &str) -> Result<Secret, SendError> {
    secret_in(&FileContents::read([&path.to_owned()]).bytes(path, what)?, what)
}

/// Derives the signing key from a secret, in the way that `format` requires.
pub fn key(secret: &Secret, format: Format) -> Result<SecretSlice<u8>, SendError> {
    match format.key_encoding().key(secret) {
        Ok(key) => Ok(key.into()),
        Err(problem) => {
            Err(SendError::failed(CredentialFailure::InvalidSecret { file: None, problem: problem.to_string() }))
        }
    }
}

/// The credentials of an [`Access`], with any files read. It has no `Debug`, so that it cannot be logged.
#[derive(PartialEq)]
pub struct AccessMaterial {
    /// The client certificate and its key.
    pub pair: Option<(Bytes, Bytes)>,
    pub(super) ca: Option<Bytes>,
    pub(super) client_secret: Option<Secret>,
    pub(super) origin: Origin,
}

impl FileContents {
    /// Returns the secrets that must sign a request now, oldest first.
    pub fn secrets(&self, subscription: &Subscription, now: Timestamp) -> Result<Vec<Secret>, SendError> {
        let read = |path, what| secret_in(&self.bytes(path, what)?, what);
        Ok(match &subscription.endpoint.signing {
            Signing::Unsigned => Vec::new(),
            Signing::Files { current, next: Some(next) } if subscription.rules.format.allows_overlap() => {
                vec![read(current, "secretFile")?, read(next, "nextSecretFile")?]
            }
            Signing::Files { current, .. } => vec![read(current, "secretFile")?],
            Signing::Stored { current, .. } => {
                let retiring = subscription.retiring_secrets(now).map(|old| &old.secret);
                retiring.chain([current]).cloned().collect()
            }
        })
    }

    pub fn material(&self, access: &Access) -> Result<AccessMaterial, SendError> {
        let bytes = |material: &KeyMaterial, what| match material {
            KeyMaterial::File(path) => self.bytes(path, what),
            KeyMaterial::Text(text) => Ok(Bytes::copy_from_slice(text.expose().as_bytes())),
        };
        let pair = access.client_certificate.as_ref().map(|pair| {
            Ok((bytes(&pair.certificate, "clientCertificate.certificate")?, bytes(&pair.key, "clientCertificate.key")?))
        });
        let client_secret = access.oauth2.as_ref().map(|client| {
            const WHAT: &str = "oauth2.clientSecretFile";
            let text = Some(text_in(&bytes(&client.client_secret, WHAT)?, WHAT)?).filter(|text| !text.is_empty());
            text.map(Secret::hide).ok_or_else(|| SendError::failed(CredentialFailure::Empty { file: WHAT.into() }))
        });
        Ok(AccessMaterial {
            pair: pair.transpose()?,
            ca: access.ca.as_ref().map(|ca| bytes(ca, "ca")).transpose()?,
            client_secret: client_secret.transpose()?,
            origin: if access.files().next().is_some() { Origin::Given } else { Origin::Stored },
        })
    }
}
