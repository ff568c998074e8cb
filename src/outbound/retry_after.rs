//! Parses `Retry-After`, both in the forms of RFC 9110 and in the other forms that servers send.

use std::time::Duration;

use awc::http::header::{DATE, HeaderMap, RETRY_AFTER};
use chrono::{DateTime, Utc};

use crate::model::time::{Period, Timestamp};

/// A number from these thresholds on is a Unix time, in seconds or milliseconds. As a delay, it would be over 31 years.
const UNIX_SECONDS: f64 = 1e9;
const UNIX_MILLISECONDS: f64 = 1e12;

/// Returns the requested delay, or the longest of several. A date is measured from the response's `Date` header, so the
/// server's clock need not agree with ours.
pub fn read(headers: &HeaderMap, now: Timestamp) -> Option<Duration> {
    let now = headers.get(DATE).and_then(|value| date(value.to_str().ok()?)).unwrap_or(now);
    let longest_delay = |text: &str| match date(text) {
        Some(at) => Some(at.since(now)),
        None => text.split([',', ';']).filter_map(|part| delay(part.trim(), now)).max(),
    };
    headers.get_all(RETRY_AFTER).filter_map(|value| longest_delay(value.to_str().ok()?.trim().trim_matches('"'))).max()
}

fn date(text: &str) -> Option<Timestamp> {
    let standard = httpdate::parse_http_date(text).ok().map(DateTime::<Utc>::from);
    let lenient =
        || DateTime::parse_from_rfc2822(&text.replace("UTC", "GMT")).or(text.parse()).ok().map(DateTime::<Utc>::from);
    standard.or_else(lenient).map(Timestamp)
}

fn delay(text: &str, now: Timestamp) -> Option<Duration> {
    let Ok(number) = text.trim_end_matches("seconds").trim_end_matches('s').trim().parse::<f64>() else {
        return text.parse().ok().map(|Period(delay)| delay);
    };
    (number >= 0.0).then(|| Duration::try_from_secs_f64(seconds_until(number, now).max(0.0)).unwrap_or(Duration::MAX))
}

/// Reads a number that is either a delay in seconds or a Unix time. The result is negative for a time in the past.
pub(super) fn seconds_until(number: f64, now: Timestamp) -> f64 {
    match number {
        UNIX_MILLISECONDS.. => number / 1000.0 - now.0.timestamp() as f64,
        UNIX_SECONDS.. => number - now.0.timestamp() as f64,
        _ => number,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(values: &[&str], date: Option<&str>) -> Option<f64> {
        let mut headers = HeaderMap::new();
        for value in values {
            headers.append(RETRY_AFTER, value.parse().unwrap());
        }
        if let Some(date) = date {
            headers.append(DATE, date.parse().unwrap());
        }
        read(&headers, "2027-01-31T09:30:00Z".parse().unwrap()).map(|delay| delay.as_secs_f64())
    }

    #[test]
    fn every_spelling_that_is_met_is_read() {
        for spelling in [
            "90",
            " 90 ",
            "90.0",
            "\"90\"",
            "90s",
            "90 seconds",
            "1m30s",
            "90000ms",
            "90, 30",
            "90;duration=5",
            "Sun, 31 Jan 2027 09:31:30 GMT",
            "Sunday, 31-Jan-27 09:31:30 GMT",
            "Sun Jan 31 09:31:30 2027",
            "Sun, 31 Jan 2027 09:31:30 UTC",
            "Sun, 31 Jan 2027 10:31:30 +0100",
            "2027-01-31T09:31:30Z",
            "1801387890",
            "1801387890000",
        ] {
            assert_eq!(seconds(&[spelling], None), Some(90.0), "{spelling}");
        }
        assert_eq!([seconds(&["0.5"], None), seconds(&["1", "2"], None)], [Some(0.5), Some(2.0)]);
        assert!(seconds(&[&"9".repeat(400)], None).unwrap() > 1e9);
        assert_eq!(["soon", "-1", "NaN", ""].map(|wrong| seconds(&[wrong], None)), [None; 4]);
    }

    #[test]
    fn a_date_goes_by_the_server_s_clock() {
        let past = "Wed, 01 Jan 2020 00:01:00 GMT";
        assert_eq!(
            [seconds(&[past], None), seconds(&[past], Some("Wed, 01 Jan 2020 00:00:00 GMT"))],
            [Some(0.0), Some(60.0)]
        );
    }
}
