//! How long to wait after a failure, and when to give up.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_with::rust::double_option;
use utoipa::ToSchema;

use super::input::{Edit, Invalid, Object, apply, within};
use super::time::Period;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Retry {
    /// The first pause. Each further one doubles.
    pub first: Period,
    /// The longest pause.
    pub max: Period,
    /// Retries after which an event is parked. Null keeps trying.
    pub limit: Option<u32>,
}

impl Default for Retry {
    fn default() -> Self {
        Self { first: Period::seconds(12), max: Period::seconds(3600), limit: None }
    }
}

impl Retry {
    /// Returns the pause after an event's `tries`-th failure. `jitter` is a random number from 0 to 1.
    ///
    /// `asked` is the receiver's `Retry-After`, which replaces the usual pause. A lower bound still doubles from one
    /// second, so a receiver that keeps asking for a short pause gets fewer and fewer requests.
    pub fn pause(&self, tries: u32, jitter: f64, asked: Option<Duration>) -> Duration {
        let first = if asked.is_some() { self.first.0.min(Duration::from_secs(1)) } else { self.first.0 };
        let doubled = first.saturating_mul(2u32.saturating_pow(tries.saturating_sub(1)));
        let spread = doubled.min(self.max.0).mul_f64(1.0 + jitter / 10.0);
        spread.max(asked.unwrap_or_default()).min(self.max.0)
    }

    fn update(&mut self, RetryFields { first, max, limit }: RetryFields) -> Result<(), Invalid> {
        let first = first.map(positive("retry.first")).transpose()?;
        let max = max.map(positive("retry.max")).transpose()?;
        // If only one of the two is given, the other is moved as far as needed to keep `first <= max`.
        self.first = first.unwrap_or(self.first.min(max.unwrap_or(self.max)));
        self.max = max.unwrap_or(self.max.max(self.first));
        if self.first > self.max {
            return Err(Invalid::new("retry.first", "must not be longer than retry.max"));
        }
        apply(limit, &mut self.limit, within("retry.limit", 0, 1_000_000))
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Copy, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RetryFields {
    pub first: Option<Period>,
    pub max: Option<Period>,
    #[schema(value_type = Option<u32>, maximum = 1000000)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub limit: Edit<u32>,
}

/// How a subscription handles failures.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct PolicyFields {
    #[serde(with = "double_option")]
    pub retry: Edit<Object<RetryFields>>,
    /// How long the subscription may fail with no success before it is disabled. Null means that it is never disabled.
    #[serde(with = "double_option")]
    pub disable_after: Edit<Period>,
}

/// All that a subscription does about failures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub retry: Retry,
    /// How long it may fail with no success before it is disabled. Null is for ever.
    pub disable_after: Option<Period>,
}

impl Policy {
    pub fn update(&mut self, PolicyFields { retry, disable_after }: PolicyFields) -> Result<(), Invalid> {
        match retry {
            Some(Some(Object(retry))) => self.retry.update(retry)?,
            Some(None) => self.retry = Retry::default(),
            None => {}
        }
        apply(disable_after, &mut self.disable_after, positive("disableAfter"))
    }
}

/// Returns a check that a period is not zero, for use with [`apply`].
pub fn positive(field: &str) -> impl FnOnce(Period) -> Result<Period, Invalid> {
    move |period| period.positive().map_err(|problem| Invalid::new(field, problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_pause_doubles_up_to_the_maximum() {
        let pause = |tries, jitter| Retry::default().pause(tries, jitter, None).as_secs_f64();
        assert_eq!(
            [1, 2, 3, 9, 10, u32::MAX].map(|tries| pause(tries, 0.0)),
            [12.0, 24.0, 48.0, 3072.0, 3600.0, 3600.0]
        );
        assert!((pause(1, 1.0) - 13.2).abs() < 1e-6);
        assert_eq!(pause(10, 1.0), 3600.0);
    }

    #[test]
    fn retry_after_replaces_the_pause_within_bounds() {
        let pause = |tries, asked| Retry::default().pause(tries, 0.0, Some(Duration::from_secs(asked))).as_secs();
        assert_eq!([0, 1, 60, u64::MAX].map(|asked| pause(1, asked)), [1, 1, 60, 3600]);
        assert_eq!([2, 3, 9].map(|tries| pause(tries, 0)), [2, 4, 256]);
    }

    #[test]
    fn one_bound_given_alone_moves_the_other() {
        let read = |json| {
            let mut policy = Policy::default();
            let text = format!(r#"{{"retry":{json}}}"#);
            policy.update(crate::model::input::parse(&text)?)?;
            Ok::<_, Invalid>(format!("{} {}", policy.retry.first, policy.retry.max))
        };
        assert_eq!(read(r#"{"max":"1s"}"#).unwrap(), "1s 1s");
        assert_eq!(read(r#"{"first":"2h"}"#).unwrap(), "2h 2h");
        assert_eq!(read(r#"{"first":"2s","max":"1s"}"#).unwrap_err().field, "retry.first");
        assert_eq!(read(r#"{"first":"0s"}"#).unwrap_err().field, "retry.first");
    }
}
