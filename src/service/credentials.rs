//! Validates and displays a subscription's client certificate, certificate authority and OAuth2 client.

use super::session::Session;
use crate::clock;
use crate::model::MASK;
use crate::model::input::Invalid;
use crate::model::receiver_url::ReceiverUrl;
use crate::model::subscription::{Access, OAuth2, OAuth2Fields};
use crate::model::time::Timestamp;
use crate::model::token::Permission;
use crate::outbound::key_files::FileContents;
use crate::outbound::tls::{self, Certificates};

/// Validates the client certificate and the authority if they differ from `before`. Unchanged ones are not checked, so
/// that a certificate that has expired since it was saved does not block other edits.
pub(super) fn check_changes(access: &Access, before: &Access) -> Result<(), Invalid> {
    let changed = Access {
        client_certificate: access
            .client_certificate
            .clone()
            .filter(|_| access.client_certificate != before.client_certificate),
        ca: access.ca.clone().filter(|_| access.ca != before.ca),
        oauth2: None,
    };
    Certificates::load(&FileContents::read(changed.files()), &changed)?.check_unexpired(clock::local())
}

/// Returns the client certificate's subject and expiry, or `None` if there is none or this worker cannot read it.
pub(super) fn describe(access: &Access) -> Option<(String, Timestamp)> {
    access.client_certificate.as_ref()?;
    tls::describe(&FileContents::read(access.files()).material(access).ok()?.pair?.0)
}

impl Session {
    /// Returns the URL with its secret parts masked. A caller who may only read gets just its origin.
    pub(super) fn masked_url(&self, url: &ReceiverUrl, mask_path: bool) -> String {
        if self.caller.may(Permission::Manage) { url.masked(mask_path) } else { url.origin().to_owned() }
    }

    pub(super) fn masked_oauth2(&self, client: &OAuth2) -> OAuth2Fields {
        OAuth2Fields {
            token_url: Some(self.masked_url(&client.token_url, false)),
            client_id: Some(if self.caller.may(Permission::Manage) { client.client_id.clone() } else { MASK.into() }),
            client_secret: Some(MASK.into()),
            scope: Some(client.scope.clone()),
            audience: Some(client.audience.clone()),
            client_secret_file: None,
        }
    }
}
