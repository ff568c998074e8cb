//! Reads a token server's response. Many servers depart from RFC 6749, section 5, so this takes whatever has one clear
//! meaning.

use std::time::Duration;

use serde_json::{Map, Value};

use crate::model::time::Timestamp;
use crate::outbound::retry_after::seconds_until;

const MAX_LIFETIME: Duration = Duration::from_secs(30 * 24 * 3600);
/// Tokens of these types need a proof with each request. Any other type is some server's own word for a bearer token,
/// such as eBay's "Application Access Token".
const TYPES_WITH_PROOF: [&str; 3] = ["mac", "dpop", "pop"];
/// Error codes that show that the server accepted the client's credentials.
const NON_CREDENTIAL_ERRORS: [&str; 3] = ["invalid_scope", "invalid_target", "unsupported_grant_type"];

pub struct TokenReply {
    pub status: u16,
    fields: Map<String, Value>,
}

impl TokenReply {
    /// Takes a JSON object or a URL-encoded form, whatever the response's `Content-Type` says.
    pub fn read(status: u16, body: &[u8]) -> Self {
        let (text, ..) = encoding_rs::UTF_8.decode(body);
        let fields = serde_json::from_str(&text).unwrap_or_else(|_| {
            // The links in an error page would read as a form.
            let form = if text.contains('<') { "" } else { text.trim() };
            url::form_urlencoded::parse(form.as_bytes()).map(|(name, value)| (name.into(), value.into())).collect()
        });
        Self { status, fields }
    }

    /// Returns the first of these fields that has some text.
    fn text(&self, names: &[&str]) -> Option<&str> {
        names.iter().filter_map(|name| self.fields.get(*name)?.as_str()).map(str::trim).find(|text| !text.is_empty())
    }

    pub fn token(&self) -> Option<&str> {
        let token = self.text(&["access_token", "accessToken"]).filter(|_| (200..300).contains(&self.status))?;
        match token.split_once(' ') {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("bearer") => Some(rest),
            _ => Some(token),
        }
    }

    pub fn is_bearer(&self) -> bool {
        let kind = self.text(&["token_type", "tokenType"]).unwrap_or_default();
        !TYPES_WITH_PROOF.iter().any(|other| other.eq_ignore_ascii_case(kind))
    }

    /// Returns `None` if the server names no time of expiry that lies ahead.
    pub fn lifetime(&self, now: Timestamp) -> Option<Duration> {
        let read = |name: &&str| {
            let value = self.fields.get(*name)?;
            let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
            let seconds = seconds_until(number, now);
            (seconds > 0.0).then(|| Duration::from_secs_f64(seconds.min(MAX_LIFETIME.as_secs_f64())))
        };
        ["expires_in", "expiresIn", "expires", "expires_at", "expiresAt", "expires_on", "expiresOn"]
            .iter()
            .find_map(read)
    }

    /// Whether the server took the client's credentials, even if it gave no token.
    pub fn accepts_credentials(&self) -> bool {
        self.token().is_some() || self.text(&["error"]).is_some_and(|error| NON_CREDENTIAL_ERRORS.contains(&error))
    }

    /// Returns the server's error code and description, as far as it gave them.
    pub fn complaint(&self) -> String {
        let nested = |name: &str| self.fields.get("error")?.get(name)?.as_str();
        let code = self.text(&["error", "errorCode"]).or_else(|| nested("code"));
        let description = self
            .text(&["error_description", "errorDescription", "errorSummary", "message"])
            .or_else(|| nested("message"));
        Vec::from_iter(code.into_iter().chain(description)).join(": ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_way_to_give_a_lifetime_is_read() {
        let now = Timestamp(chrono::DateTime::from_timestamp(1_800_000_000, 0).unwrap());
        for (body, seconds) in [
            (r#"{"expires_in": 300}"#, Some(300)),
            (r#"{"expires_in": " 300.0"}"#, Some(300)),
            (r#"{"expiresIn": 300}"#, Some(300)),
            ("access_token=a&expires=300\n", Some(300)),
            (r#"{"expires_in": 1800000300}"#, Some(300)),
            (r#"{"expires_in": null, "expires_at": 1800000300}"#, Some(300)),
            (r#"{"expiresAt": 1800000300}"#, Some(300)),
            (r#"{"expires_at": 1800000300000}"#, Some(300)),
            (r#"{"expires_on": "1800000300"}"#, Some(300)),
            (r#"{"expires_in": "inf"}"#, Some(MAX_LIFETIME.as_secs())),
            (r#"{"expires_in": "NaN", "expires": -1, "expires_at": 1700000000}"#, None),
            (r#"{"expires_in": 0}"#, None),
        ] {
            assert_eq!(
                TokenReply::read(200, body.as_bytes()).lifetime(now),
                seconds.map(Duration::from_secs),
                "{body}"
            );
        }
    }

    #[test]
    fn a_description_in_camel_case_is_read() {
        let reply = TokenReply::read(400, br#"{"error": "invalid_client", "errorDescription": "Expired"}"#);
        assert_eq!(reply.complaint(), "invalid_client: Expired");
    }
}
