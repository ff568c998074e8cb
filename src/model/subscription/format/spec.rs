//! What a format must say about itself.

use super::{BodyWriter, Message, Signature};
use crate::model::order::RateLimit;

/// Everything that differs between formats. It has no defaults, so that each format answers each question.
pub struct Spec {
    // The request.
    /// Writes the body for one event. It may depend on nothing else, since a retry must have the same body.
    pub write_body: fn(&mut BodyWriter, &Message),
    /// The headers that are the same in every request, such as [`JSON`]. Names are in lower case.
    pub fixed_headers: &'static [(&'static str, &'static str)],
    /// The headers that vary, and what each carries. Names are in lower case.
    pub headers: &'static [(&'static str, Carries)],
    /// Whether header names are sent `Like-This`. Some receivers compare them case-sensitively.
    pub capitalizes_headers: bool,
    /// With `None`, requests are unsigned and the subscription needs no secret.
    pub signature: Option<Signature>,

    // What a subscription may set.
    /// Whether `batch` is allowed. The events' bodies then become the array `data` of one JSON object.
    pub allows_batch: bool,
    pub allows_url_query: bool,
    /// Whether the URL's path is a credential, which is then masked wherever the URL is shown.
    pub has_secret_url_path: bool,
    pub reserved_headers: ReservedHeaders,
    /// Applies unless the subscription sets `rateLimit`.
    pub default_rate_limit: Option<RateLimit>,

    // The response.
    /// Whether a 410 disables the subscription, and is not just retried.
    pub disables_on_410: bool,
    /// For a service that reports failures in the body of a 2xx.
    pub error_in_body: Option<ErrorInBody>,

    // The console.
    /// Its name in menus and on a subscription's page.
    pub title: &'static str,
    /// Menus list the lowest first. No two formats have the same.
    pub menu_position: u8,
    /// Whether the portal's form offers it when `--tenant-formats` is not set.
    pub is_offered_in_portal: bool,
    /// Whether the body is for people to read, and so is no example of an event for a receiver's developer.
    pub is_chat_message: bool,
}

/// Takes the status and the body of a 2xx response, and returns the error status that the body reports, if any. The
/// attempt is then treated as if it had got that status. For a failure without a number, return 502, as `teams.rs` does.
pub type ErrorInBody = fn(u16, &[u8]) -> Option<u16>;

/// The fixed headers of a JSON body.
pub const JSON: &[(&str, &str)] = &[("content-type", "application/json")];

/// The value of a header.
#[derive(Clone, Copy)]
pub enum Carries {
    /// The id of the event or the batch, which is the same in every attempt.
    Id,
    /// The time of the attempt, in Unix seconds.
    Timestamp,
    /// A signature for each secret.
    Signatures,
    /// Any text about the event, or about the first of a batch. The header is left out if that has a control character.
    Text(fn(&Message) -> String),
}

/// The names that a subscription's own `headers` may not have. The names that its format sets are always among them.
pub enum ReservedHeaders {
    NoOthers,
    /// Every name with this prefix, in this format.
    Prefix(&'static str),
    /// Every name with this prefix, in all formats.
    PrefixInAllFormats(&'static str),
    /// The names in [`Spec::headers`], in all formats.
    OwnInAllFormats,
}

impl Spec {
    /// The names of the headers whose value `is_wanted` accepts.
    pub fn headers_that(&self, is_wanted: fn(&Carries) -> bool) -> impl Iterator<Item = &'static str> {
        self.headers.iter().filter(move |(_, carries)| is_wanted(carries)).map(|(name, _)| *name)
    }

    /// Whether the format sets the header with this lower-case name.
    pub(super) fn sets_header(&self, name: &str) -> bool {
        self.headers.iter().any(|(own, _)| *own == name) || self.fixed_headers.iter().any(|(own, _)| *own == name)
    }

    pub(super) const fn assert_consistent(&self) {
        let mut has_signature_header = false;
        let mut index = 0;
        while index < self.headers.len() {
            let (name, carries) = self.headers[index];
            assert_header_name(name);
            if matches!(carries, Carries::Signatures) {
                has_signature_header = true;
            }
            index += 1;
        }
        assert!(
            has_signature_header == self.signature.is_some(),
            "a format must have both a signature and a header that carries it, or neither"
        );
        let mut index = 0;
        while index < self.fixed_headers.len() {
            assert_header_name(self.fixed_headers[index].0);
            index += 1;
        }
    }
}

const fn assert_header_name(name: &str) {
    assert!(!name.is_empty(), "a format's header must have a name");
    let mut index = 0;
    while index < name.len() {
        assert!(
            matches!(name.as_bytes()[index], b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_'),
            "a format's header names must be of lower-case letters, digits, - and _"
        );
        index += 1;
    }
}
