//! What the checker allows for subscriptions that send in parallel, by key or with no order.

use super::*;
use crate::traffic::history::{CONCURRENCY, Order as Ordering, usual_key};
use crate::traffic::operations::OrderChange;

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
    assert_eq!([usual_key(3), usual_key(6), usual_key(0), usual_key(11)], [Some(0), Some(0), None, None]);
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

#[test]
fn a_stricter_order_holds_for_the_events_that_are_published_under_it() {
    let overtake = |acknowledged_at: Option<u64>, changed_back_at: u64| {
        judge(|history| {
            let change = |order, began| OrderChange { subscription: KEYED, order, began, acknowledged_at: None };
            let to_feed =
                OrderChange { acknowledged_at: acknowledged_at.map(second), ..change(Ordering::Feed, second(0)) };
            history.order_changes = vec![to_feed, change(Ordering::Key, second(changed_back_at))];
            history.arrivals.retain(|it| (it.subscription, it.events[0].sequence) != (KEYED, 3));
            history.arrivals.push(arrival(KEYED, 3, 15));
        })
    };
    assert_eq!(overtake(Some(1), 200), [Order]);
    assert_eq!([overtake(None, 200), overtake(Some(3), 200), overtake(Some(1), 14)], [[], [], []]);
}
