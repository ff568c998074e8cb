use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::model::attempt::Outcome;
use crate::model::filter::Filter;
use crate::model::names::Action;
use crate::model::retry::{Policy, Retry};
use crate::model::seeded;
use crate::model::time::Period;

fn rules(limit: Option<u32>, disable_after: Option<u64>) -> Rules {
    let policy =
        Policy { retry: Retry { limit, ..Retry::default() }, disable_after: disable_after.map(Period::seconds) };
    Rules { name: None, format: Format::Standard, filter: Filter::default(), policy, batch: None }
}

/// An attempt at the next `count` events. Status 0 stands for a blocked address.
fn attempt(progress: &Progress, count: i64, status: u16, second: u64) -> Attempt {
    Attempt {
        sequence: Sequence(progress.cursor.0 + 1),
        last_sequence: Some(Sequence(progress.cursor.0 + count)),
        action: Action::test(),
        at: Timestamp(chrono::DateTime::UNIX_EPOCH) + Duration::from_secs(second),
        duration: Duration::ZERO,
        outcome: match status {
            0 => Failure::new(ErrorCode::Blocked, "").into(),
            _ => Outcome::answered(status, Default::default(), None),
        },
    }
}

fn try_one(progress: &mut Progress, rules: &Rules, status: u16, second: u64) -> Effects {
    progress.attempted(&attempt(progress, 1, status, second), rules, 0.0)
}

#[test]
fn an_event_is_parked_after_its_retries_and_local_failures_do_not_count() {
    let (mut progress, rules) = (Progress::default(), rules(Some(3), None));
    let parked = [500, 0, 500, 0, 400, 0, 500].map(|status| try_one(&mut progress, &rules, status, 0).park);
    assert_eq!(parked, [false, false, false, false, false, false, true]);
    assert_eq!((progress.cursor, progress.next_attempt_at, progress.state(false)), (Sequence(1), None, State::Failing));
}

#[test]
fn the_clock_that_disables_runs_on_while_nothing_waits_and_a_resume_resets_it() {
    let (mut progress, rules) = (Progress::default(), rules(Some(0), Some(100)));
    assert!(try_one(&mut progress, &rules, 500, 0).park);
    progress.settle();
    assert_eq!(progress.state(false), State::Active);
    assert_eq!(try_one(&mut progress, &rules, 500, 100), Effects { disable: true, ..Effects::default() });
    assert_eq!(progress.cursor, Sequence(1));
    progress.resume();
    assert!(!try_one(&mut progress, &rules, 500, 200).disable);
}

#[test]
fn gone_disables_only_the_standard_format() {
    let standard = rules(None, None);
    assert!(try_one(&mut Progress::default(), &standard, 410, 0).disable);
    assert!(!try_one(&mut Progress::default(), &Rules { format: Format::Arkvory, ..standard }, 410, 0).disable);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_history_of_answers_loses_an_event(
        limit in prop::option::of(0u32..4),
        disable_after in prop::option::of(1u64..40),
        history in prop::collection::vec(
            (1i64..4, prop::sample::select(vec![0u16, 200, 204, 301, 400, 410, 429, 500]), 0.0..1.0),
            1..80,
        ),
    ) {
        let rules = rules(limit, disable_after);
        let mut progress = Progress::default();
        let mut real_failures = 0;
        for (second, (count, status, jitter)) in (0..).zip(history) {
            let before = progress.cursor;
            let attempt = attempt(&progress, count, status, second);
            let effects = progress.attempted(&attempt, &rules, jitter);
            real_failures += u32::from(!attempt.succeeded() && status != 0);

            if attempt.succeeded() {
                prop_assert_eq!(progress.cursor, attempt.through());
                prop_assert_eq!(progress.state(false), State::Active);
            } else if effects.park {
                prop_assert_eq!((count, progress.cursor), (1, attempt.sequence));
                prop_assert!(limit.is_some_and(|limit| real_failures > limit) && status != 0 && !effects.disable);
            } else if effects.disable {
                prop_assert_eq!((progress.cursor, progress.state(false)), (before, State::Disabled));
                progress.resume();
            } else {
                prop_assert_eq!((progress.cursor, progress.state(false)), (before, State::Failing));
                let pause = progress.next_attempt_at.unwrap().since(attempt.at);
                prop_assert!(rules.policy.retry.first.0 <= pause && pause <= rules.policy.retry.max.0);
            }
            if progress.cursor != before {
                real_failures = 0;
            }
        }
    }
}
