//! The header `Idempotency-Key`, which covers a whole publish request.

use crate::model::input::{Invalid, refuse_nul};

/// With the suffix for an event's number in a list, a key still fits in `MAX_FIELD_BYTES`.
const MAX_BYTES: usize = 2000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestKey(String);

impl RequestKey {
    pub const HEADER: &str = "Idempotency-Key";

    /// Parses the header's values. The IETF's draft puts the key in quotes, and most clients do not. An empty key
    /// counts as none, as it does in the body.
    pub fn parse<'a>(mut values: impl Iterator<Item = &'a [u8]>) -> Result<Option<Self>, Invalid> {
        let invalid = |problem: &str| Invalid::new(Self::HEADER, problem);
        let value = values.next().unwrap_or_default();
        if values.any(|other| other != value) {
            return Err(invalid("is given twice"));
        }
        let value = std::str::from_utf8(value).map_err(|_| invalid("is not UTF-8 text"))?;
        let key = if value.starts_with('"') {
            serde_json::from_str(value).map_err(|_| invalid("starts with a quote, but is not one quoted string"))?
        } else {
            value.to_owned()
        };
        refuse_nul(Self::HEADER, &key)?;
        if key.len() > MAX_BYTES {
            return Err(Invalid::too_large(Self::HEADER, format_args!("is over the limit of {MAX_BYTES} bytes")));
        }
        Ok((!key.is_empty()).then_some(Self(key)))
    }

    /// Returns the idempotency key of the request's event with this number, from 1. The first has the key itself, so
    /// any two requests with one key share an event's key.
    pub fn of_event(&self, number: usize) -> String {
        match number {
            1 => self.0.clone(),
            _ => format!("{}#event-{number}", self.0),
        }
    }
}
