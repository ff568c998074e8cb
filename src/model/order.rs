//! A subscription's ordering, concurrency and rate limit.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{Edit, Invalid, apply, within};
use super::string_enum;

const DEFAULT_CONCURRENCY: u32 = 16;
const MAX_CONCURRENCY: u32 = 1000;

string_enum! {
    /// Which events wait for the one before them: all, those with the same key, or none.
    #[derive(Default)]
    Order { #[default] Feed = "feed", Key = "key", None = "none" }
}

/// Requests a second.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, ToSchema)]
#[serde(try_from = "f64")]
#[schema(example = 10)]
pub struct RateLimit(f64);

/// A rate limit is checked when it is made, so it is never NaN.
impl Eq for RateLimit {}

impl RateLimit {
    /// For a constant. A user's number goes through `try_from`.
    pub const fn per_second(requests: f64) -> Self {
        assert!(requests > 0.0, "a rate limit must be above 0");
        Self(requests)
    }

    /// The time from one request to the next.
    pub fn interval(self) -> Duration {
        const TEN_YEARS: f64 = 3650.0 * 86_400.0;
        Duration::from_secs_f64(self.0.recip().clamp(0.0, TEN_YEARS))
    }
}

impl TryFrom<f64> for RateLimit {
    type Error = &'static str;

    fn try_from(rate: f64) -> Result<Self, Self::Error> {
        let is_valid = rate > 0.0 && rate <= 1e6;
        is_valid.then_some(Self(rate)).ok_or("must be a number of requests a second, above 0 and at most 1000000")
    }
}

impl FromStr for RateLimit {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().unwrap_or(f64::NAN).try_into()
    }
}

impl fmt::Display for RateLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A whole number is written without a fraction, as its user wrote it.
impl Serialize for RateLimit {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if self.0.fract() == 0.0 { out.serialize_u64(self.0 as u64) } else { out.serialize_f64(self.0) }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Pace {
    pub order: Order,
    /// The most requests at once. Null in the `feed` order, which has one.
    pub concurrency: Option<u32>,
    /// The most requests a second, evenly spaced.
    pub rate_limit: Option<RateLimit>,
}

impl Pace {
    pub fn update(&mut self, order: Edit<Order>, concurrency: Edit<u32>, rate: Edit<RateLimit>) -> Result<(), Invalid> {
        self.order = order.map_or(self.order, Option::unwrap_or_default);
        apply(concurrency, &mut self.concurrency, within("concurrency", 1, MAX_CONCURRENCY))?;
        self.concurrency = match self.order {
            Order::Feed if concurrency.flatten().is_some() => {
                let problem = "needs the order key or none; the feed order has one request out at a time";
                return Err(Invalid::new("concurrency", problem));
            }
            Order::Feed => None,
            Order::Key | Order::None => self.concurrency.or(Some(DEFAULT_CONCURRENCY)),
        };
        apply(rate, &mut self.rate_limit, Ok)
    }
}
