//! Applies the fields `clientCertificate`, `ca` and `oauth2` to a subscription's [`Access`].

use std::path::PathBuf;

use super::access::{Access, ClientCertificate, KeyMaterial, OAuth2};
use super::{Manager, OAuth2Fields, SubscriptionFields};
use crate::model::MASK;
use crate::model::input::{Edit, Invalid, Object, apply, refuse_nul, required};
use crate::model::receiver_url::ReceiverUrl;
use crate::model::secret::{Secret, trimmed};

const MAX_PEM_BYTES: usize = 32 << 10;
const MAX_TEXT_BYTES: usize = 4096;

pub(super) fn absolute_path(field: &str, text: &str) -> Result<PathBuf, Invalid> {
    match PathBuf::from(text.trim()) {
        path if path.is_absolute() => refuse_nul(field, text).map(|()| path),
        _ => Err(Invalid::new(field, "must be an absolute path")),
    }
}

fn text(field: &str, given: &str, limit: usize) -> Result<String, Invalid> {
    match trimmed(given) {
        "" => Err(Invalid::new(field, "must not be empty")),
        text if text.len() > limit => {
            Err(Invalid::too_large(field, format_args!("is over the limit of {} KiB", limit >> 10)))
        }
        text => refuse_nul(field, text).map(|()| text.into()),
    }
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

impl Access {
    /// Returns an error unless `fields` give the stored key and client secret again, or clear them. `occasion` ends the
    /// error's message.
    pub(super) fn require_again(&self, fields: &SubscriptionFields, occasion: &str) -> Result<(), Invalid> {
        let is_new = |given: &Option<String>| given.as_deref().is_some_and(|text| trimmed(text) != MASK);
        let missing = |field, whole| {
            Err(Invalid::new(field, format_args!("must be given again, or {whole} cleared, {occasion}")))
        };
        let pair =
            fields.client_certificate.as_ref().is_some_and(|it| it.as_ref().is_none_or(|Object(it)| is_new(&it.key)));
        let client =
            fields.oauth2.as_ref().is_some_and(|it| it.as_ref().is_none_or(|Object(it)| is_new(&it.client_secret)));
        match self {
            Self { client_certificate: Some(_), .. } if !pair => missing("clientCertificate.key", "clientCertificate"),
            Self { oauth2: Some(_), .. } if !client => missing("oauth2.clientSecret", "oauth2"),
            _ => Ok(()),
        }
    }

    pub(super) fn update(&mut self, fields: &mut SubscriptionFields, by: Manager) -> Result<(), Invalid> {
        let given_url = fields.oauth2.as_ref().and_then(|given| given.as_ref()?.0.token_url.as_deref());
        let kept_url = self.oauth2.as_ref().map(|kept| &kept.token_url);
        let token_url = given_url.map(|url| Ok(url.parse::<ReceiverUrl>()?.unmask(kept_url)?)).transpose();
        let token_url = token_url.map_err(|problem: String| Invalid::new("oauth2.tokenUrl", problem))?;
        if token_url.as_ref().is_some_and(|url| Some(url.origin()) != kept_url.map(ReceiverUrl::origin)) {
            self.require_again(fields, "when the token URL is at a new origin")?;
        }

        let (client_certificate, ca, oauth2) =
            (fields.client_certificate.take(), fields.ca.take(), fields.oauth2.take());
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
