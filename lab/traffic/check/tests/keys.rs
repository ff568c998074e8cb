//! What the checker allows for subscriptions that send in parallel, by key or with no order.

use super::*;
use crate::traffic::history::{CONCURRENCY, key_of};

const KEYED: usize = 30;
const UNORDERED: usize = 45;

/// Twelve events on the first repository, of which each subscription gets one every ten seconds.
fn judge(change: impl FnOnce(&mut History)) -> Vec<Violation> {
    verdict(|history| {
        let (template, rolled_back) = (history.publishes[1].clone(), history.publishes[3].clone());
        history.publishes.truncate(1);
        history.publishes.extend(std::iter::repeat_n(template, 11).chain([rolled_back]));
        let followers = (0..SUBSCRIPTIONS).step_by(REPOSITORIES);
        history.arrivals =
            followers.flat_map(|to| (1..=12).map(move |sequence| arrival(to, sequence, 10 * sequence))).collect();
        history.has_keys = true;
        change(history);
    })
}

/// Makes this event the first that arrives for the subscription.
fn hurry(subscription: usize, sequence: u64) -> Vec<Violation> {
    judge(|history| {
        history.arrivals.retain(|it| (it.subscription, it.events[0].sequence) != (subscription, sequence));
        history.arrivals.push(arrival(subscription, sequence, 5));
    })
}

#[test]
fn an_event_may_overtake_only_those_of_other_keys() {
    assert_eq!([key_of(3), key_of(6), key_of(0), key_of(11)], [Some(0), Some(0), None, None]);
    assert_eq!([hurry(KEYED, 4), hurry(UNORDERED, 7)], [[], []]);
    assert_eq!([hurry(KEYED, 7), hurry(KEYED, 12), hurry(0, 4)], [[Order], [Order], [Order]]);
}

#[test]
fn a_crash_excuses_no_more_repeats_than_there_are_slots() {
    let repeat = |count: usize| {
        judge(|history| {
            history.arrivals.extend((1..=count as u64).map(|sequence| arrival(UNORDERED, sequence, 200)));
            history.faults.push(Fault { subscriptions: vec![UNORDERED], ..fault_at(FaultKind::Kill, 150) });
        })
    };
    assert_eq!((repeat(CONCURRENCY), repeat(CONCURRENCY + 1)), (vec![], vec![Repeat]));
}
