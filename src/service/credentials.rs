//! Validates and describes a subscription's client certificate and certificate authority.

use crate::clock;
use crate::model::input::Invalid;
use crate::model::subscription::Access;
use crate::model::time::Timestamp;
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
