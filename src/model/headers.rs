//! A subscription's own request headers. Their values are secrets.

use serde::{Deserialize, Serialize};

use super::MASK;
use super::input::{Invalid, Members, shown};
use super::secret::{Secret, exposed};
use super::subscription::Format;

const MAX_HEADERS: usize = 20;
const MAX_BYTES: usize = 8 << 10;

/// The headers that Hookrail sets itself, and those that would change how the request is framed or answered.
const RESERVED: &[&str] = &[
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "user-agent",
];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    #[serde(with = "exposed")]
    pub value: Secret,
}

/// Headers as a user gives them. A value may be any JSON here, because serde's error for a wrong type would show the
/// header's name before that is checked, and a mistyped name may hold a secret.
pub type HeaderFields = Members<serde_json::Value>;

/// Reads lines of `Name: value`.
pub fn from_lines<'a>(lines: impl IntoIterator<Item = &'a str>) -> Result<HeaderFields, Invalid> {
    let lines = lines.into_iter().filter(|line| !line.trim().is_empty());
    let pairs = lines.map(|line| line.split_once(':').map(|(name, value)| (name.trim().into(), value.trim().into())));
    pairs.collect::<Option<_>>().map(Members).ok_or_else(|| Invalid::new("headers", "must each look like Name: value"))
}

/// Checks the given headers. A masked value is replaced by the value of the same header in `kept`.
pub fn read(Members(given): HeaderFields, kept: &[Header]) -> Result<Vec<Header>, Invalid> {
    let mut headers: Vec<Header> = Vec::new();
    for (name, value) in given {
        let invalid = |problem| Invalid::new(format!("headers.{}", shown(&name)), problem);
        let lower = name.to_ascii_lowercase();
        let same_name = |header: &&Header| header.name.eq_ignore_ascii_case(&name);
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c)) {
            // The error does not show the name, which may well be a whole "Authorization: Bearer ..." line.
            return Err(Invalid::new("headers", "has a name that is not a valid header name"));
        }
        if RESERVED.contains(&lower.as_str()) || Format::is_header_reserved_in_all(&lower) {
            return Err(invalid("is set for every request, and cannot be replaced"));
        }
        if headers.iter().any(|header| same_name(&header)) {
            return Err(invalid("is given twice"));
        }
        let secret = match value.as_str().ok_or_else(|| invalid("must be a string"))? {
            MASK => match kept.iter().find(same_name) {
                Some(header) => header.value.clone(),
                None => return Err(invalid("is masked, but has no value to keep; give the value again")),
            },
            text if text.contains(MASK) && kept.iter().any(|header| same_name(&header)) => {
                return Err(invalid("has *** beside other text; keep the mask as it is, or give the whole value"));
            }
            text if text.chars().any(|c| c.is_control() && c != '\t') => {
                return Err(invalid("must not contain a line break or another control character"));
            }
            text => Secret::hide(text.trim()),
        };
        headers.push(Header { name, value: secret });
    }
    let bytes: usize = headers.iter().map(|header| header.name.len() + header.value.expose().len()).sum();
    if headers.len() > MAX_HEADERS || bytes > MAX_BYTES {
        let problem = format!("are over the limit of {MAX_HEADERS} headers and {} KiB", MAX_BYTES >> 10);
        return Err(Invalid::new("headers", problem));
    }
    Ok(headers)
}
