//! Verifies a webhook's signature and timestamp as a receiver would, for `listen` and `demo`.

use std::cmp::Reverse;

use actix_web::http::header::HeaderMap;
use bytes::Bytes;
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use crate::clock;
use crate::model::secret::Secret;
use crate::model::subscription::Format;
use crate::model::subscription::format::{Carries, Signature, Signed};
use crate::outbound::keys;

const TOLERANCE_SECONDS: u64 = 300;

pub struct Verification<'a> {
    pub format: Option<Format>,
    pub id: &'a str,
    /// Why the request is refused, or `None` if it is verified.
    pub problem: Option<String>,
}

/// A request's headers, as one signed format reads them.
struct Received<'a> {
    format: Format,
    signature: &'static Signature,
    signatures: &'a str,
    id: &'a str,
    /// `None` if the format has no such header.
    timestamp: Option<&'a str>,
    /// How many of the format's headers the request has.
    matching_headers: usize,
}

pub fn verify<'a>(secret: &Secret, headers: &'a HeaderMap, body: &[u8]) -> Verification<'a> {
    // One format may send another's headers as well as its own, so the best match wins.
    let candidates = Format::ALL.iter().filter_map(|format| Received::read(*format, headers));
    match candidates.min_by_key(|received| Reverse(received.matching_headers)) {
        Some(received) => {
            Verification { format: Some(received.format), id: received.id, problem: received.check(secret, body).err() }
        }
        None => Verification { format: None, id: "", problem: Some("it has no signature".into()) },
    }
}

impl<'a> Received<'a> {
    /// Returns `None` unless the request has a signature of this format.
    fn read(format: Format, headers: &'a HeaderMap) -> Option<Self> {
        let spec = format.spec();
        let value = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        // A format lists its own headers after any that it borrows.
        let name = |is_wanted| spec.headers_that(is_wanted).last();
        Some(Self {
            format,
            signature: spec.signature.as_ref()?,
            signatures: value(name(|carries| matches!(carries, Carries::Signatures))?)?,
            id: name(|carries| matches!(carries, Carries::Id)).and_then(value).unwrap_or_default(),
            timestamp: name(|carries| matches!(carries, Carries::Timestamp)).map(|it| value(it).unwrap_or_default()),
            matching_headers: spec.headers.iter().filter(|(name, _)| headers.contains_key(*name)).count(),
        })
    }

    fn check(&self, secret: &Secret, body: &[u8]) -> Result<(), String> {
        let key = keys::key(secret, self.format).map_err(|error| error.to_string())?;
        let body = [Bytes::copy_from_slice(body)];
        let signed = Signed { id: self.id, timestamp: self.timestamp.unwrap_or_default(), body: &body };
        let expected = (self.signature.sign)(key.expose_secret(), &signed);
        let mut given = self.signatures.split(|character| Some(character) == self.signature.separator);
        if !given.any(|given| given.trim().as_bytes().ct_eq(expected.as_bytes()).into()) {
            return Err("its signature does not match this secret".into());
        }
        let is_recent = |time: i64| time.abs_diff(clock::now().0.timestamp()) <= TOLERANCE_SECONDS;
        if self.timestamp.is_some_and(|time| !time.parse().is_ok_and(is_recent)) {
            return Err("its timestamp is more than 5 minutes off".into());
        }
        Ok(())
    }
}
