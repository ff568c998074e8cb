//! Names the events that were counted for a bulk resend, so that a later call can send those and no others.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use super::names::Sequence;
use super::packed_sequences::{pack, unpack};

/// The text form must fit in a form and in a tenant's request. If `left_out` needs more than this, the text omits it,
/// and only `total` tells that the selection has changed.
const MAX_LEFT_OUT_BYTES: usize = 24 << 10;

#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct ResendSelection {
    pub total: i64,
    /// No later event is selected.
    pub through: Sequence,
    /// The matching events up to `through` that were still waiting for their turn, in ascending order.
    pub left_out: Vec<Sequence>,
}

impl fmt::Display for ResendSelection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let left_out = Some(pack(self.through, &self.left_out)).filter(|bytes| bytes.len() <= MAX_LEFT_OUT_BYTES);
        write!(f, "{}.{}.{}", self.total, self.through, URL_SAFE_NO_PAD.encode(left_out.unwrap_or_default()))
    }
}

impl FromStr for ResendSelection {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (total, rest) = text.split_once('.')?;
            let (through, left_out) = rest.split_once('.')?;
            let through = through.parse().ok()?;
            let left_out = unpack(through, &URL_SAFE_NO_PAD.decode(left_out).ok()?).ok()?;
            Some(Self { total: total.parse().ok()?, through, left_out })
        };
        parse().ok_or("must be the `selection` that a count returned")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_has_the_whole_selection_unless_too_many_events_were_left_out() {
        let leaving_out = |count| ResendSelection {
            total: 80,
            through: Sequence(100_000),
            left_out: (1..=count).map(|n| Sequence(2 * n)).collect(),
        };
        for (given, kept) in [(0, 0), (20_000, 20_000), (30_000, 0)] {
            assert_eq!(leaving_out(given).to_string().parse(), Ok(leaving_out(kept)));
        }
        for bad in ["", "1.2", "x.2.", "1.-2.", "1.2.!", "1.2.gA"] {
            assert!(bad.parse::<ResendSelection>().is_err(), "{bad}");
        }
    }
}
