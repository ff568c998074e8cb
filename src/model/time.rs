//! Instants and durations as users read and write them.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, Instant};

use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, NaiveTime, SecondsFormat, TimeDelta, Utc};
use diesel::deserialize::FromSqlRow;
use diesel::expression::AsExpression;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;

/// RFC 3339 in UTC, with microseconds.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    ToSchema,
    AsExpression,
    FromSqlRow,
    SerializeDisplay,
    DeserializeFromStr,
)]
#[schema(value_type = String, format = DateTime)]
#[diesel(sql_type = diesel::sql_types::Timestamptz)]
pub struct Timestamp(pub DateTime<Utc>);

impl Timestamp {
    pub const FAR_PAST: Self = Self(DateTime::UNIX_EPOCH);
    pub const FAR_FUTURE: Self = Self(DateTime::<Utc>::MAX_UTC);

    /// Parses a time as a person types it: with a zone, in UTC without one, or as a duration before `now`.
    pub fn parse_lenient(text: &str, now: Self) -> Result<Self, &'static str> {
        let plain = text.trim().trim_end_matches(" UTC").replacen(' ', "T", 1);
        let forms = ["%Y-%m-%dT%H:%M:%S%.f", "%Y-%m-%dT%H:%M"];
        let in_utc = forms.iter().find_map(|form| NaiveDateTime::parse_from_str(&plain, form).ok());
        let in_utc = in_utc.or_else(|| Some(plain.parse::<NaiveDate>().ok()?.and_time(NaiveTime::MIN)));
        in_utc
            .map_or_else(|| text.parse(), |time| time.and_utc().to_rfc3339().parse())
            .or_else(|_| text.trim().trim_end_matches(" ago").parse::<Period>().map(|ago| now - ago))
            .map_err(|_| "must be a time such as 2027-01-31, 2027-01-31 09:30 (both UTC), 2027-01-31T09:30:00+01:00, or 2h for that long ago")
    }

    /// Formats the time as `2027-01-31 09:30:00 UTC`, which [`Self::parse_lenient`] can parse.
    pub fn exactly(self) -> impl fmt::Display {
        self.0.format("%Y-%m-%d %H:%M:%S UTC")
    }

    /// Formats the time as `3 min ago` or `in 12 s`.
    pub fn relative_to(self, now: Self) -> String {
        if self <= now {
            format!("{} ago", approximate(now.since(self)))
        } else {
            format!("in {}", approximate(self.since(now) + Duration::from_millis(999)))
        }
    }

    /// How long after `earlier` this is; zero if it is not later.
    pub fn since(self, earlier: Self) -> Duration {
        (self.0 - earlier.0).to_std().unwrap_or_default()
    }

    /// The time between the two, whichever is later.
    pub fn distance_to(self, other: Self) -> Duration {
        self.since(other).max(other.since(self))
    }
}

impl std::ops::Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let delta = TimeDelta::from_std(duration).unwrap_or(TimeDelta::MAX);
        Self(self.0.checked_add_signed(delta).unwrap_or(DateTime::<Utc>::MAX_UTC))
    }
}

impl std::ops::Sub<Period> for Timestamp {
    type Output = Self;

    fn sub(self, period: Period) -> Self {
        Self(self.0 - period.0)
    }
}

impl FromStr for Timestamp {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = text.trim().parse().ok().filter(|time: &DateTime<Utc>| (1..=9999).contains(&time.year()));
        time.map(Self).ok_or("must be a time such as 2027-01-31T09:30:00Z; in a URL, write the + of a zone as %2B")
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.to_rfc3339_opts(SecondsFormat::Micros, true))
    }
}

/// One instant on both clocks. Waits use the monotonic `steady` clock, and times that are stored or shown use the
/// `wall` clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub steady: Instant,
    pub wall: Timestamp,
}

impl std::ops::Add<Duration> for Moment {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self { steady: self.steady + duration, wall: self.wall + duration }
    }
}

/// A duration such as `200ms`, `12s`, `15m`, `24h` or `7d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ToSchema, SerializeDisplay, DeserializeFromStr)]
#[schema(value_type = String, pattern = "^([0-9]+(ms|s|m|h|d))+$", example = "12s")]
pub struct Period(pub Duration);

const DAY: u64 = 24 * 60 * 60;
/// The longest [`Period`], so that adding one to a time cannot overflow.
const MAX_DAYS: u64 = 3650;

/// Formats a duration for people, rounded down to one unit: `3 min`.
fn approximate(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds @ 7200..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / DAY),
    }
}

impl Period {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    /// Returns the period, or an error if it is zero.
    pub fn positive(self) -> Result<Self, &'static str> {
        if self.0.is_zero() { Err("must be at least 1ms") } else { Ok(self) }
    }
}

impl FromStr for Period {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must be a duration such as 200ms, 12s, 15m, 24h or 7d";
        const UNITS: [(&str, u64); 5] = [("ms", 1), ("s", 1000), ("m", 60_000), ("h", 3_600_000), ("d", DAY * 1000)];
        // The humantime crate is not used, because it panics on some sums that overflow. The parts add up, as in
        // `1h30m`.
        let mut rest = text.trim();
        let mut milliseconds = 0u64;
        loop {
            let (digits, after) =
                rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).filter(|end| *end > 0).ok_or(FORM)?);
            let unit = UNITS.iter().find_map(|(name, length)| Some((after.trim_start().strip_prefix(name)?, length)));
            let (after, length) = unit.ok_or(FORM)?;
            milliseconds = milliseconds.saturating_add(digits.parse().unwrap_or(u64::MAX).saturating_mul(*length));
            rest = after.trim_start();
            if milliseconds > MAX_DAYS * DAY * 1000 {
                return Err("must be at most 3650d");
            }
            if rest.is_empty() {
                return Ok(Self(Duration::from_millis(milliseconds)));
            }
        }
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            _ if self.0.subsec_millis() != 0 => write!(f, "{}ms", self.0.as_millis()),
            s if s > DAY && s % DAY == 0 => write!(f, "{}d", s / DAY),
            s if s > 0 && s % 3600 == 0 => write!(f, "{}h", s / 3600),
            s if s > 0 && s % 60 == 0 => write!(f, "{}m", s / 60),
            s => write!(f, "{s}s"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_period_reads_back_as_written() {
        for text in ["0s", "200ms", "1500ms", "12s", "90s", "15m", "1h", "24h", "7d"] {
            assert_eq!(text.parse::<Period>().unwrap().to_string(), text);
        }
    }

    #[test]
    fn a_time_is_taken_as_people_type_it() {
        let now: Timestamp = "2027-01-31T02:00:00Z".parse().unwrap();
        for text in
            ["2027-01-31", " 2027-01-31 00:00", "2027-01-31T00:00:00", "2027-01-31T01:00:00+01:00", "2h", "2h ago"]
        {
            assert_eq!(Timestamp::parse_lenient(text, now), Ok(now - Period::seconds(7200)), "{text}");
        }
        for bad in ["", "31.1.2027", "2027-02-30", "-4714-01-01", "4711"] {
            assert!(Timestamp::parse_lenient(bad, now).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_period_needs_a_unit_and_a_sane_size() {
        assert_eq!("1h 30m".parse(), Ok(Period::seconds(5400)));
        assert_eq!("18446744073709551615s 1000ms".parse::<Period>(), Err("must be at most 3650d"));
        for bad in ["", "12", "-1s", "soon", "1us", "99999d"] {
            assert!(bad.parse::<Period>().is_err(), "{bad:?}");
        }
    }
}
