//! Tests of the checker: each changes a good history in one way, and expects the matching violation.

mod erasures;
mod keys;
mod promotions;
mod resends;
mod rows;

use super::Violation::*;
use super::*;
use crate::traffic::history::{Arrival, Publish, REPOSITORIES, ReceivedEvent};

fn second(number: u64) -> Duration {
    Duration::from_secs(number)
}

fn arrival(subscription: usize, sequence: u64, at: u64) -> Arrival {
    let events = vec![ReceivedEvent {
        sequence,
        publish: sequence as usize - 1,
        digest: sequence,
        stamp: Some(sequence as i64),
    }];
    Arrival { subscription, at: second(at), events, accepted_at: Some(second(at + 1)) }
}

/// Three events on the first repository, and a fourth that was rolled back. Subscription 0 gets
/// them at the seconds 10, 20 and 30, in the first three arrivals.
fn good() -> History {
    let publish = |number: u64| Publish {
        by_sql: number > 0,
        outcome: if number < 3 { Outcome::Acknowledged(second(2 * number + 1)) } else { Outcome::RolledBack },
        receipt: (number == 0).then_some(1),
        ..Publish::new(0, second(2 * number))
    };
    let followers = (0..SUBSCRIPTIONS).step_by(REPOSITORIES);
    let arrivals =
        followers.flat_map(|subscription| (1..=3).map(move |sequence| arrival(subscription, sequence, 10 * sequence)));
    History { publishes: (0..4).map(publish).collect(), arrivals: arrivals.collect(), ..History::default() }
}

fn verdict(change: impl FnOnce(&mut History)) -> Vec<Violation> {
    let mut history = good();
    change(&mut history);
    history.arrivals.sort_by_key(|arrival| arrival.at);
    check(&history, 29).violations.into_keys().collect()
}

/// An instantaneous fault of worker 0, which runs subscription 0.
fn fault_at(kind: FaultKind, at: u64) -> Fault {
    Fault { kind, worker: Some(0), began: second(at), ended: second(at), healed: second(at), subscriptions: vec![0] }
}

/// Checks a history in which subscription 0 gets each `(sequence, second)` again. `fault` is a kind, a second, and the
/// subscription that it hits.
fn repeats(fault: Option<(FaultKind, u64, usize)>, again: &[(u64, u64)]) -> Vec<Violation> {
    verdict(|history| {
        history.arrivals.extend(again.iter().map(|(sequence, at)| arrival(0, *sequence, *at)));
        history.faults.extend(fault.map(|(kind, at, hit)| Fault { subscriptions: vec![hit], ..fault_at(kind, at) }));
    })
}

#[test]
fn a_good_history_passes_with_its_retries_and_unanswered_publishes() {
    assert_eq!(verdict(|_| {}), []);
    assert_eq!(verdict(|history| history.arrivals.push(Arrival { accepted_at: None, ..arrival(0, 2, 15) })), []);
    assert_eq!(verdict(|history| history.publishes[3].outcome = Outcome::Unknown), [TooLittleTraffic]);
    assert_eq!(verdict(|history| history.publishes[1].outcome = Outcome::Unknown), []);
}

#[test]
fn a_missing_or_only_refused_event_is_lost() {
    assert_eq!(verdict(|history| _ = history.arrivals.remove(1)), [Lost]);
    assert_eq!(
        verdict(|history| (history.publishes[1].outcome, _) = (Outcome::Unknown, history.arrivals.remove(1))),
        [Lost]
    );
    assert_eq!(verdict(|history| history.arrivals[2].accepted_at = None), [Lost]);
    assert_eq!(verdict(|history| history.arrivals.truncate(28)), [Lost, TooLittleTraffic]);
}

#[test]
fn a_rolled_back_unknown_unwanted_or_forged_event_is_invented() {
    assert_eq!(verdict(|history| history.arrivals.push(arrival(0, 4, 40))), [Invented]);
    assert_eq!(verdict(|history| history.arrivals.push(arrival(0, 9, 40))), [Invented]);
    assert_eq!(verdict(|history| history.arrivals.push(arrival(1, 1, 40))), [Invented]);
    assert_eq!(verdict(|history| history.publishes[0].is_rare = true), [Invented]);
    assert_eq!(verdict(|history| history.unreadable = 1), [Invented]);
}

#[test]
fn an_id_has_one_body_and_an_event_one_id() {
    let refused = |change: fn(&mut ReceivedEvent)| {
        let mut first = Arrival { accepted_at: None, ..arrival(0, 3, 25) };
        change(&mut first.events[0]);
        verdict(|history| history.arrivals.push(first))
    };
    assert_eq!(refused(|event| event.digest = 0), [Identity]);
    assert_eq!(refused(|event| event.publish = 1), [Identity]);
}

#[test]
fn overtaking_in_delivery_or_in_publishing_breaks_the_order() {
    assert_eq!(verdict(|history| history.arrivals[1] = arrival(0, 2, 40)), [Order]);
    assert_eq!(verdict(|history| history.arrivals[0].accepted_at = Some(second(21))), [Order]);
    assert_eq!(verdict(|history| history.publishes.swap(1, 2)), [Order]);
}

#[test]
fn a_kill_excuses_one_repeat_of_the_last_request_of_its_own_subscriptions() {
    let kill = Some((FaultKind::Kill, 22, 0));
    assert_eq!(repeats(kill, &[(2, 24)]), []);
    assert_eq!(repeats(kill, &[(2, 24), (2, 26)]), [Repeat]);
    assert_eq!(repeats(kill, &[(1, 24), (2, 26)]), [Repeat]);
    assert_eq!(repeats(kill, &[(3, 34)]), [Repeat]);
    assert_eq!(repeats(Some((FaultKind::Kill, 22, 5)), &[(2, 24)]), [Repeat]);
    for harmless in [
        FaultKind::Sigterm,
        FaultKind::Cut,
        FaultKind::Stall,
        FaultKind::Reload,
        FaultKind::Promotion,
        FaultKind::LossyPromotion,
        FaultKind::ColdRestore,
    ] {
        assert_eq!(repeats(Some((harmless, 22, 0)), &[(2, 24)]), [Repeat]);
    }
    assert_eq!(repeats(None, &[(2, 24)]), [Repeat]);
}

#[test]
fn a_freeze_excuses_one_late_request_and_a_crash_only_recent_ones() {
    assert_eq!(repeats(Some((FaultKind::Freeze, 35, 0)), &[(1, 35)]), []);
    assert_eq!(repeats(Some((FaultKind::Freeze, 35, 0)), &[(1, 45)]), [Repeat]);
    assert_eq!(repeats(Some((FaultKind::DatabaseCrash, 31, 0)), &[(2, 40), (3, 42)]), []);
    assert_eq!(repeats(Some((FaultKind::DatabaseCrash, 31, 0)), &[(1, 40), (2, 42), (3, 44)]), [Repeat]);
}

#[test]
fn an_event_arrives_under_the_id_that_its_publisher_was_told() {
    assert_eq!(verdict(|history| history.publishes[0].receipt = Some(0)), [Identity]);
}

#[test]
fn a_stop_excuses_a_repeat_only_while_its_worker_cannot_reach_the_database() {
    let stop_during = |kind, worker, healed| {
        verdict(|history| {
            history.arrivals.push(arrival(0, 2, 24));
            let other = Fault { worker, healed: second(healed), subscriptions: Vec::new(), ..fault_at(kind, 18) };
            history.faults.extend([other, fault_at(FaultKind::Sigterm, 22)]);
        })
    };
    assert_eq!(stop_during(FaultKind::Stall, Some(0), 23), []);
    assert_eq!(stop_during(FaultKind::DatabaseCrash, None, 23), []);
    assert_eq!(stop_during(FaultKind::Stall, Some(0), 21), [Repeat]);
    assert_eq!(stop_during(FaultKind::Stall, Some(1), 23), [Repeat]);
    assert_eq!(stop_during(FaultKind::Reload, Some(0), 23), [Repeat]);
}

#[test]
fn overlapping_faults_excuse_one_step_back_each_in_whichever_way_fits() {
    let again = |again: &[(u64, u64)]| {
        verdict(|history| {
            history.arrivals.extend(again.iter().map(|(sequence, at)| arrival(0, *sequence, *at)));
            history.faults.extend([fault_at(FaultKind::DatabaseCrash, 21), fault_at(FaultKind::Kill, 22)]);
        })
    };
    // The crash fits both steps, and the kill only the first.
    assert_eq!(again(&[(2, 23), (1, 25), (2, 27)]), []);
    assert_eq!(again(&[(2, 22), (2, 24), (1, 26), (2, 28)]), [Repeat]);
}
