//! A subscription's own request headers. Their values are secrets.

use serde::{Deserialize, Serialize};

use super::MASK;
use super::fields::{Invalid, Value};
use super::secret::{Secret, exposed};

const MAX_HEADERS: usize = 20;
const MAX_BYTES: usize = 8 << 10;

/// What Hookrail sends itself, and what would change how the request is framed or answered.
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
    "webhook-id",
    "webhook-signature",
    "webhook-timestamp",
];
const RESERVED_PREFIXES: &[&str] = &["x-archyl-", "x-arkvory-"];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    pub name: String,
    #[serde(with = "exposed")]
    pub value: Secret,
}

/// Reads an object of headers. A masked value stands for that of the same header in `kept`.
pub fn read(object: &Value, kept: &[Header]) -> Result<Vec<Header>, Invalid> {
    let mut headers: Vec<Header> = Vec::new();
    for (name, value) in object.members()? {
        let lower = name.to_ascii_lowercase();
        let same_name = |header: &&Header| header.name.eq_ignore_ascii_case(&name);
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c)) {
            // Not named in the error: a whole "Authorization: Bearer ..." line is a likely slip.
            return Err(object.invalid("has a name that is not a valid header name"));
        }
        if RESERVED.contains(&lower.as_str()) || RESERVED_PREFIXES.iter().any(|prefix| lower.starts_with(prefix)) {
            return Err(value.invalid("is set by Hookrail and cannot be replaced"));
        }
        if headers.iter().any(|header| same_name(&header)) {
            return Err(value.invalid("is given twice"));
        }
        let secret = match value.text()? {
            text if text == MASK => match kept.iter().find(same_name) {
                Some(header) => header.value.clone(),
                None => return Err(value.invalid("is masked, but has no value to keep; give the value again")),
            },
            text if text.contains(MASK) && kept.iter().any(|header| same_name(&header)) => {
                return Err(value.invalid("has *** beside other text; keep the mask as it is, or give the whole value"));
            }
            text if text.chars().any(|c| c.is_control() && c != '\t') => {
                return Err(value.invalid("must not contain a line break or another control character"));
            }
            text => Secret::hide(text.trim()),
        };
        headers.push(Header { name, value: secret });
    }
    let bytes: usize = headers.iter().map(|header| header.name.len() + header.value.expose().len()).sum();
    if headers.len() > MAX_HEADERS || bytes > MAX_BYTES {
        return Err(object.invalid(format_args!("are over the limit of {MAX_HEADERS} headers and 8 KiB")));
    }
    Ok(headers)
}
