//! The keys that sign a request right now.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use secrecy::SecretSlice;

use super::Fault;
use crate::files;
use crate::model::attempt::ErrorCode;
use crate::model::secret::{Secret, Signing};
use crate::model::subscription::{Format, Subscription};
use crate::model::time::Timestamp;

/// Half of the second within which a changed file is in use; a waiting subscription looks this often.
pub const SECRET_FRESHNESS: Duration = Duration::from_millis(450);

/// Reads a secret file. `what` names it in the failure.
pub fn read_secret(path: &Path, what: &str) -> Result<Secret, Fault> {
    let text = files::read_text(path, 64 << 10)
        .map_err(|error| Fault::of_io(&error, ErrorCode::Secret, &format!("cannot read {what}")))?;
    text.parse().map_err(|problem| Fault::failed(ErrorCode::Secret, format!("the secret in {what} {problem}")))
}

/// The key that a format makes of a secret.
pub fn key(secret: &Secret, format: Format) -> Result<SecretSlice<u8>, Fault> {
    match format.has_standard_signature() {
        true => secret
            .standard_key()
            .map(Into::into)
            .map_err(|problem| Fault::failed(ErrorCode::Secret, format!("the secret {problem}"))),
        false => Ok(secret.expose().as_bytes().to_vec().into()),
    }
}

/// Secret files that were read a moment ago.
#[derive(Default)]
pub struct Keyring {
    recent: RefCell<(Option<Instant>, HashMap<PathBuf, Secret>)>,
}

impl Keyring {
    /// The secrets in force, the older first.
    pub fn secrets(&self, subscription: &Subscription, now: Timestamp) -> Result<Vec<Secret>, Fault> {
        let room_for_two = subscription.rules.format != Format::Archyl;
        Ok(match &subscription.endpoint.signing {
            Signing::Unsigned => Vec::new(),
            Signing::Files { current, next: Some(next) } if room_for_two => {
                vec![self.read(current, "secretFile")?, self.read(next, "nextSecretFile")?]
            }
            Signing::Files { current, .. } => vec![self.read(current, "secretFile")?],
            Signing::Stored { current, .. } => {
                let retiring = subscription.retiring_secrets(now).map(|old| &old.secret);
                retiring.chain([current]).cloned().collect()
            }
        })
    }

    fn read(&self, path: &Path, what: &str) -> Result<Secret, Fault> {
        let (since, secrets) = &mut *self.recent.borrow_mut();
        if since.is_none_or(|since| since.elapsed() > SECRET_FRESHNESS) {
            *since = Some(Instant::now());
            secrets.clear();
        }
        if let Some(secret) = secrets.get(path) {
            return Ok(secret.clone());
        }
        let secret = read_secret(path, what)?;
        secrets.insert(path.to_owned(), secret.clone());
        Ok(secret)
    }
}
