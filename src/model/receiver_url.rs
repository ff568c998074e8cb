//! The URL that a subscription sends to. It may hold a credential, so it has no `Display`.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use url::{Host, Position, Url};

use super::MASK;

const MAX_CHARACTERS: usize = 2048;

/// The characters of a query that must be percent-encoded in a request line. The `url` crate would also encode an
/// apostrophe, which breaks a signed query.
const NOT_IN_QUERY: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>');

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReceiverUrl {
    /// The URL without its query. Its host is normalized, so `0x7f.1` has become `127.0.0.1`.
    base: Url,
    query: Option<String>,
}

impl ReceiverUrl {
    pub fn is_https(&self) -> bool {
        self.base.scheme() == "https"
    }

    pub fn host(&self) -> Host<&str> {
        self.base.host().unwrap_or(Host::Domain(""))
    }

    pub fn port(&self) -> u16 {
        self.base.port_or_known_default().unwrap_or_default()
    }

    /// The value of the `Host` header.
    pub fn authority(&self) -> &str {
        &self.base[Position::BeforeHost..Position::AfterPort]
    }

    pub fn origin(&self) -> &str {
        &self.base[..Position::AfterPort]
    }

    pub fn has_query(&self) -> bool {
        self.query.is_some()
    }

    pub fn path_and_query(&self) -> String {
        match &self.query {
            Some(query) => format!("{}?{query}", self.base.path()),
            None => self.base.path().to_owned(),
        }
    }

    /// Returns the URL with its query masked. `mask_path` masks the path too, for formats in which that is a
    /// credential.
    pub fn masked(&self, mask_path: bool) -> String {
        match (mask_path, self.has_query()) {
            (true, _) => format!("{}/{MASK}", self.origin()),
            (false, true) => format!("{}?{MASK}", self.base),
            (false, false) => self.base.to_string(),
        }
    }

    pub fn has_masked_path(&self) -> bool {
        self.base.path().strip_prefix('/') == Some(MASK)
    }

    /// Replaces a masked path or query by that of `kept`. This fails if `kept` has another origin, so a credential
    /// never moves to another server.
    pub fn unmask(self, kept: Option<&Self>) -> Result<Self, &'static str> {
        let masked_query = self.query.as_deref() == Some(MASK);
        let whole_masks = usize::from(self.has_masked_path()) + usize::from(masked_query);
        let edits_a_mask = self.path_and_query().matches(MASK).count() > whole_masks
            || (self.has_masked_path() && self.has_query() && !masked_query);
        if edits_a_mask && kept.is_some_and(|kept| !kept.base.path().contains(MASK)) {
            return Err("has *** beside other text; keep the mask as it is, or give the whole URL");
        }
        let kept = kept.filter(|kept| kept.origin() == self.origin());
        match (kept, self.has_masked_path(), masked_query) {
            (_, false, false) => Ok(self),
            (Some(kept), true, _) => Ok(kept.clone()),
            (Some(kept), false, true) if kept.has_query() => Ok(Self { query: kept.query.clone(), ..self }),
            _ => Err("is masked, but has nothing to keep at that origin; give the whole URL"),
        }
    }
}

impl FromStr for ReceiverUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.chars().count() > MAX_CHARACTERS {
            return Err(format!("must be at most {MAX_CHARACTERS} characters long"));
        }
        if text.contains(|c: char| c.is_whitespace() || c.is_control() || c == '\\') {
            return Err("must not contain a space, a control character or a backslash".into());
        }
        if text.contains('#') {
            return Err("must not have a fragment".into());
        }
        let (base, query) = text.split_once('?').map_or((text, None), |(base, query)| (base, Some(query)));
        let base =
            Url::parse(base).map_err(|cause| format!("must be an absolute URL that starts with https:// ({cause})"))?;
        let local = matches!(
            base.host(),
            Some(Host::Domain("localhost") | Host::Ipv4(Ipv4Addr::LOCALHOST) | Host::Ipv6(Ipv6Addr::LOCALHOST))
        );
        if base.scheme() != "https" && !(base.scheme() == "http" && local) {
            return Err("must use https (plain http is only for localhost, 127.0.0.1 and [::1])".into());
        }
        if !base.username().is_empty() || base.password().is_some() {
            return Err("must not have a user name or password; send an Authorization header through headers".into());
        }
        if base.domain().is_some_and(|name| !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))) {
            return Err("must have a valid host name".into());
        }
        Ok(Self { base, query: query.map(|query| utf8_percent_encode(query, NOT_IN_QUERY).to_string()) })
    }
}

impl fmt::Debug for ReceiverUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ReceiverUrl(..)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> ReceiverUrl {
        text.parse().unwrap()
    }

    #[test]
    fn a_query_is_kept_as_written() {
        let signed = url("https://example.com:8443/a?sp=%2Frun&sig=a%2Bb&q='x'");
        assert_eq!(signed.path_and_query(), "/a?sp=%2Frun&sig=a%2Bb&q='x'");
        assert_eq!(signed.masked(false), "https://example.com:8443/a?***");
        assert_eq!(signed.masked(true), "https://example.com:8443/***");
    }

    #[test]
    fn every_spelling_of_an_address_becomes_that_address() {
        for spelling in ["2130706433", "0x7f.1", "0177.0.0.1", "127.1", "127.0.0.1.", "１２７.０.０.１"] {
            assert_eq!(
                url(&format!("https://{spelling}/")).host(),
                Host::<&str>::Ipv4(Ipv4Addr::LOCALHOST),
                "{spelling}"
            );
        }
    }

    #[test]
    fn refusals_do_not_repeat_the_url() {
        for bad in [
            "http://hunter2.example/",
            "ftp://hunter2/",
            "https://hunter2@a/",
            "https://a/#hunter2",
            "hunter2",
            "https://a/hunter2 b",
            "https://a\\hunter2",
            "https://hunter2{/",
        ] {
            assert!(!bad.parse::<ReceiverUrl>().unwrap_err().contains("hunter2"), "{bad}");
        }
    }

    #[test]
    fn a_mask_keeps_a_credential_only_at_its_origin() {
        let kept = url("https://a.example/p?key=1");
        assert_eq!(url("https://a.example/***").unmask(Some(&kept)), Ok(kept.clone()));
        assert_eq!(url("https://a.example/q?***").unmask(Some(&kept)), Ok(url("https://a.example/q?key=1")));
        assert!(url("https://b.example/p?***").unmask(Some(&kept)).is_err());
        assert!(url("https://a.example/***").unmask(None).is_err());
    }
}
