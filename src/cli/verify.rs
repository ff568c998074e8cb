//! Verifies a webhook's signature and timestamp as a receiver would, for `listen` and `demo`.

use actix_web::http::header::HeaderMap;
use secrecy::ExposeSecret;
use subtle::ConstantTimeEq;

use crate::clock;
use crate::model::secret::Secret;
use crate::model::subscription::Format;
use crate::model::subscription::format::signature;
use crate::outbound::keys;

const TOLERANCE_SECONDS: u64 = 300;

pub struct Verification<'a> {
    pub format: Option<Format>,
    pub id: &'a str,
    /// Why the request is refused, or `None` if it is verified.
    pub problem: Option<String>,
}

pub fn verify<'a>(secret: &Secret, headers: &'a HeaderMap, body: &[u8]) -> Verification<'a> {
    let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    let found = [
        (Format::Svix, "svix-signature", "svix-id", Some("svix-timestamp")),
        (Format::Standard, "webhook-signature", "webhook-id", Some("webhook-timestamp")),
        (Format::Arkvory, "x-arkvory-signature", "x-arkvory-delivery", Some("x-arkvory-timestamp")),
        (Format::Archyl, "x-archyl-signature", "x-archyl-delivery", None),
    ]
    .into_iter()
    .find_map(|(format, signatures, id, time)| Some((format, header(signatures)?, id, time)));
    let Some((format, signatures, id, time)) = found else {
        return Verification { format: None, id: "", problem: Some("it has no signature".into()) };
    };
    let (id, time) = (header(id).unwrap_or_default(), time.map(|name| header(name).unwrap_or_default()));
    let check = || {
        let key = keys::key(secret, format).map_err(|error| error.to_string())?;
        let (key, signed_at) = (key.expose_secret(), time.unwrap_or_default());
        let (expected, separator) = match format {
            Format::Standard | Format::Svix => (signature::standard(key, id, signed_at, [body]), ' '),
            Format::Arkvory => (signature::arkvory(key, signed_at, [body]), ','),
            _ => (signature::archyl(key, [body]), ','),
        };
        if !signatures.split(separator).any(|given| given.trim().as_bytes().ct_eq(expected.as_bytes()).into()) {
            return Err("its signature does not match this secret".to_owned());
        }
        let is_recent = |time: i64| time.abs_diff(clock::now().0.timestamp()) <= TOLERANCE_SECONDS;
        match time.is_none_or(|time| time.parse().is_ok_and(is_recent)) {
            true => Ok(()),
            false => Err("its timestamp is more than 5 minutes off".to_owned()),
        }
    };
    Verification { format: Some(format), id, problem: check().err() }
}
