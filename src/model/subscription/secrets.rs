//! Setting and rotating a subscription's signing secret.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::access_editing::absolute_path;
use super::{Format, Subscription};
use crate::model::MASK;
use crate::model::input::{Invalid, required};
use crate::model::secret::{RetiringSecret, Secret, Signing};
use crate::model::time::{Period, Timestamp};

/// The most old secrets that may sign at once. Each adds a signature to every request.
const MAX_RETIRING: usize = 10;
const DEFAULT_OVERLAP: Period = Period::seconds(24 * 3600);

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RotationFields {
    /// Generated when absent.
    #[schema(min_length = 16, max_length = 4096)]
    pub secret: Option<String>,
    /// How long the old secret keeps signing beside the new one: 24h when absent. With `0s` every old secret stops at
    /// once.
    pub overlap: Option<Period>,
}

fn parse(given: Option<String>) -> Result<Option<Secret>, Invalid> {
    given.map(|text| text.parse().map_err(|problem| Invalid::new("secret", problem))).transpose()
}

impl Subscription {
    /// The old secrets that still sign, oldest first.
    pub fn retiring_secrets(&self, now: Timestamp) -> impl Iterator<Item = &RetiringSecret> {
        self.endpoint.signing.retiring(self.rules.format, now)
    }

    /// Replaces the secret, and returns the new one. Each old one signs until its own overlap ends.
    pub fn rotate(&mut self, fields: RotationFields, now: Timestamp) -> Result<Secret, Invalid> {
        let secret = parse(fields.secret)?.unwrap_or_else(Secret::random);
        let format = self.rules.format;
        let current = match &self.endpoint.signing {
            Signing::Stored { current, .. } if format.is_signed() => current,
            _ => return Err(Invalid::new("", format_args!("the {format} format has no secret to rotate"))),
        };
        let overlap = fields.overlap.unwrap_or(DEFAULT_OVERLAP).0;
        let mut previous = Vec::new();
        if format.allows_overlap() && !overlap.is_zero() {
            previous.extend(self.retiring_secrets(now).cloned());
            previous.push(RetiringSecret { secret: current.clone(), until: now + overlap });
            previous.retain(|old| old.secret != secret);
        }
        if previous.len() > MAX_RETIRING {
            let problem = format_args!(
                "must be 0s, which ends them all, while {MAX_RETIRING} old secrets still sign; or wait until one has ended"
            );
            return Err(Invalid::new("overlap", problem));
        }
        self.endpoint.signing = Signing::Stored { current: secret.clone(), previous };
        self.check_secret(true)?;
        Ok(secret)
    }

    /// Applies the API's field `secret`, and generates a secret if the format needs one and there is none. Returns the
    /// secret if it is new and in use. An unsigned format keeps its secret unused, so that changing the format back
    /// loses nothing.
    pub(super) fn set_secret(&mut self, given: Option<String>) -> Result<Option<Secret>, Invalid> {
        let is_signed = self.rules.format.is_signed();
        let needs_one = is_signed && self.endpoint.signing == Signing::Unsigned;
        let secret = parse(given.filter(|text| text != MASK))?.or_else(|| needs_one.then(Secret::random));
        if let Some(current) = secret.clone() {
            self.endpoint.signing = Signing::Stored { current, previous: Vec::new() };
        }
        self.check_secret(secret.is_some())?;
        Ok(secret.filter(|_| is_signed))
    }

    pub(super) fn set_secret_files(&mut self, current: Option<String>, next: Option<String>) -> Result<(), Invalid> {
        let path = |field, text: String| absolute_path(field, &text);
        if self.rules.format.is_signed() {
            self.endpoint.signing = Signing::Files {
                current: path("secretFile", required("secretFile", current)?)?,
                next: next.map(|text| path("nextSecretFile", text)).transpose()?,
            };
        }
        Ok(())
    }

    /// Checks that the current secret suits the format, and drops the old secrets that do not.
    fn check_secret(&mut self, is_new: bool) -> Result<(), Invalid> {
        let encoding = self.rules.format.key_encoding();
        if let Signing::Stored { current, previous } = &mut self.endpoint.signing {
            let advice = if is_new { "" } else { "; the present one is not, so give a new one" };
            encoding.key(current).map_err(|problem| Invalid::new("secret", format_args!("{problem}{advice}")))?;
            previous.retain(|old| encoding.key(&old.secret).is_ok());
        }
        Ok(())
    }
}

impl Signing {
    /// The old secrets that still sign in this format, oldest first.
    pub fn retiring(&self, format: Format, now: Timestamp) -> impl Iterator<Item = &RetiringSecret> {
        let previous = match self {
            Self::Stored { previous, .. } if format.allows_overlap() => &previous[..],
            _ => &[],
        };
        previous.iter().filter(move |old| now < old.until)
    }
}
