//! Applies the fields `clientCertificate`, `ca` and `oauth2` to a subscription's [`Access`].

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_with::rust::double_option;
use utoipa::ToSchema;

use super::Manager;
use super::access::{Access, ClientCertificate, KeyMaterial, OAuth2};
use crate::model::MASK;
use crate::model::input::{Edit, Invalid, Object, apply, refuse_nul, required};
use crate::model::receiver_url::ReceiverUrl;
use crate::model::secret::{Secret, trimmed};

const MAX_PEM_BYTES: usize = 32 << 10;
const MAX_TEXT_BYTES: usize = 4096;

pub(super) struct AccessFields {
    pub client_certificate: Edit<Object<CertificateFields>>,
    pub ca: Edit<String>,
    pub oauth2: Edit<Object<OAuth2Fields>>,
}

/// A client certificate and its key, in PEM. In an edit, a field that is left out or masked stays as it is.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CertificateFields {
    /// The certificate, followed by any intermediate certificates.
    pub certificate: Option<String>,
    /// The private key, which must not be encrypted.
    pub key: Option<String>,
}

/// The client credentials grant of RFC 6749. `tokenUrl`, `clientId` and `clientSecret` are required. In an edit, a
/// field that is left out or masked stays as it is.
#[serde_with::skip_serializing_none]
#[derive(Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OAuth2Fields {
    pub token_url: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// The scopes, separated by spaces.
    #[schema(value_type = Option<String>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub scope: Edit<String>,
    #[schema(value_type = Option<String>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub audience: Edit<String>,
    /// Only the subscription file may have this.
    #[schema(ignore)]
    pub client_secret_file: Option<String>,
}

/// A change after which stored credentials could reach someone whom they were not meant for.
#[derive(Clone, Copy)]
pub(super) enum Occasion {
    NewOrigin,
    NewTokenOrigin,
    HandOver,
}

impl Occasion {
    fn phrase(self) -> &'static str {
        match self {
            Self::NewOrigin => "when the URL moves to another origin",
            Self::NewTokenOrigin => "when the token URL is at a new origin",
            Self::HandOver => "to hand it over",
        }
    }

    /// The error for a credential that was left out.
    pub fn missing(self, field: &str) -> Invalid {
        let alternative = match self {
            Self::NewOrigin | Self::NewTokenOrigin => "",
            Self::HandOver => "or cleared, ",
        };
        Invalid::new(field, format_args!("must be given again {alternative}{}", self.phrase()))
    }

    /// The error for a credential that was left out, and can be cleared only with the whole `group`.
    fn missing_in(self, group: &str, member: &str) -> Invalid {
        let problem = format_args!("must be given again, or {group} cleared, {}", self.phrase());
        Invalid::new(format!("{group}.{member}"), problem)
    }
}

pub(super) fn absolute_path(field: &str, text: &str) -> Result<PathBuf, Invalid> {
    let path = PathBuf::from(text.trim());
    if !path.is_absolute() {
        return Err(Invalid::new(field, "must be an absolute path"));
    }
    refuse_nul(field, text)?;
    Ok(path)
}

fn text(field: &str, given: &str, limit: usize) -> Result<String, Invalid> {
    let text = trimmed(given);
    if text.is_empty() {
        return Err(Invalid::new(field, "must not be empty"));
    }
    if text.len() > limit {
        return Err(Invalid::too_large(field, format_args!("is over the limit of {} KiB", limit >> 10)));
    }
    refuse_nul(field, text)?;
    Ok(text.into())
}

/// Parses the `given` value with `read`, or returns `kept` if the value is left out or masked.
fn new_or_kept<T>(
    field: &str,
    given: Option<String>,
    kept: Option<T>,
    read: impl FnOnce(&str) -> Result<T, Invalid>,
) -> Result<T, Invalid> {
    match given.as_deref().map(trimmed) {
        Some(MASK) => {
            kept.ok_or_else(|| Invalid::new(field, "is masked, but has no value to keep; give the value again"))
        }
        Some(text) if text.contains(MASK) && kept.is_some() => {
            Err(Invalid::new(field, "has *** beside other text; keep the mask as it is, or give the whole value"))
        }
        Some(text) => read(text),
        None => required(field, kept),
    }
}

/// Resolves a PEM field. It holds a path in the subscription file, and the PEM itself in the API.
fn pem(field: &str, given: Option<String>, kept: Option<KeyMaterial>, by: Manager) -> Result<KeyMaterial, Invalid> {
    new_or_kept(field, given, kept, |given| match by {
        Manager::File => absolute_path(field, given).map(KeyMaterial::File),
        _ => text(field, given, MAX_PEM_BYTES).map(|pem| KeyMaterial::Text(Secret::hide(pem))),
    })
}

/// Whether an edit clears a group, or gives its `credential` unmasked.
fn replaces<T>(edit: &Edit<Object<T>>, credential: impl Fn(&T) -> Option<&str>) -> bool {
    match edit {
        None => false,
        Some(None) => true,
        Some(Some(Object(group))) => credential(group).is_some_and(|text| trimmed(text) != MASK),
    }
}

impl Access {
    /// Returns an error unless the edits give the stored key and client secret again, or clear them.
    pub(super) fn require_again(
        &self,
        client_certificate: &Edit<Object<CertificateFields>>,
        oauth2: &Edit<Object<OAuth2Fields>>,
        occasion: Occasion,
    ) -> Result<(), Invalid> {
        if self.client_certificate.is_some() && !replaces(client_certificate, |pair| pair.key.as_deref()) {
            return Err(occasion.missing_in("clientCertificate", "key"));
        }
        if self.oauth2.is_some() && !replaces(oauth2, |client| client.client_secret.as_deref()) {
            return Err(occasion.missing_in("oauth2", "clientSecret"));
        }
        Ok(())
    }

    pub(super) fn update(&mut self, fields: AccessFields, by: Manager) -> Result<(), Invalid> {
        let AccessFields { client_certificate, ca, oauth2 } = fields;
        let given_url = oauth2.as_ref().and_then(|given| given.as_ref()?.0.token_url.as_deref());
        let kept_url = self.token_url();
        let token_url = given_url.map(|url| Ok(url.parse::<ReceiverUrl>()?.unmask(kept_url)?)).transpose();
        let token_url = token_url.map_err(|problem: String| Invalid::new("oauth2.tokenUrl", problem))?;
        if token_url.as_ref().is_some_and(|url| Some(url.origin()) != kept_url.map(ReceiverUrl::origin)) {
            self.require_again(&client_certificate, &oauth2, Occasion::NewTokenOrigin)?;
        }

        let Self { client_certificate: kept_pair, ca: kept_ca, oauth2: kept_client } = self.clone();
        apply(ca, &mut self.ca, |given| pem("ca", Some(given), kept_ca, by))?;
        apply(client_certificate, &mut self.client_certificate, |Object(given)| {
            let (certificate, key) = kept_pair.map(|pair| (pair.certificate, pair.key)).unzip();
            Ok(Box::new(ClientCertificate {
                certificate: pem("clientCertificate.certificate", given.certificate, certificate, by)?,
                key: pem("clientCertificate.key", given.key, key, by)?,
            }))
        })?;
        apply(oauth2, &mut self.oauth2, |Object(given)| {
            given.merge(token_url, kept_client.as_deref(), by).map(Box::new)
        })
    }
}

impl OAuth2Fields {
    fn merge(self, token_url: Option<ReceiverUrl>, kept: Option<&OAuth2>, by: Manager) -> Result<OAuth2, Invalid> {
        let short = |field: &'static str| move |given: &str| text(field, given, MAX_TEXT_BYTES);
        let optional = |field, given: Edit<String>, kept: Option<&String>| match given {
            Some(given) => given.filter(|it| !trimmed(it).is_empty()).as_deref().map(short(field)).transpose(),
            None => Ok(kept.cloned()),
        };
        let token_url = required("oauth2.tokenUrl", token_url.or(kept.map(|it| it.token_url.clone())))?;
        let client_id = new_or_kept(
            "oauth2.clientId",
            self.client_id,
            kept.map(|it| it.client_id.clone()),
            short("oauth2.clientId"),
        )?;
        let client_secret = match (self.client_secret_file, self.client_secret) {
            (Some(path), None) if by == Manager::File => {
                KeyMaterial::File(absolute_path("oauth2.clientSecretFile", &path)?)
            }
            (Some(_), _) => {
                return Err(Invalid::new(
                    "oauth2.clientSecretFile",
                    "is only for the subscription file, in place of clientSecret",
                ));
            }
            (None, given) => {
                new_or_kept("oauth2.clientSecret", given, kept.map(|it| it.client_secret.clone()), |given| {
                    short("oauth2.clientSecret")(given).map(|secret| KeyMaterial::Text(Secret::hide(secret)))
                })?
            }
        };
        Ok(OAuth2 {
            token_url,
            client_id,
            client_secret,
            scope: optional("oauth2.scope", self.scope, kept.and_then(|it| it.scope.as_ref()))?,
            audience: optional("oauth2.audience", self.audience, kept.and_then(|it| it.audience.as_ref()))?,
        })
    }
}
