//! What an erasure forbids, and what it and retention excuse.

use super::*;
use crate::traffic::history::usual_key;
use crate::traffic::losses::{DatabaseContents, Promotion};
use crate::traffic::operations::{Erasure, ErasureTarget};

pub fn erasure_of(publish: usize, at: u64) -> Erasure {
    Erasure { target: ErasureTarget::Event(publish), began: second(at), ended: second(at), succeeded: true }
}

/// The second event is erased at second 15, and nobody gets it.
fn after_erasure(change: impl FnOnce(&mut History)) -> Vec<Violation> {
    let mut violations = verdict(|history| {
        history.arrivals.retain(|arrival| arrival.events[0].sequence != 2);
        history.erasures.push(erasure_of(1, 15));
        history.end.erased.insert(1);
        change(history);
    });
    violations.retain(|violation| *violation != TooLittleTraffic);
    violations
}

fn refused_at(milliseconds: u64) -> Arrival {
    Arrival { at: Duration::from_millis(milliseconds), accepted_at: None, ..arrival(0, 2, 0) }
}

#[test]
fn only_an_event_that_was_erased_on_request_may_be_skipped() {
    assert_eq!(after_erasure(|history| history.arrivals.push(refused_at(14_000))), []);
    assert_eq!(after_erasure(|history| history.erasures[0].succeeded = false), []);
    assert_eq!(after_erasure(|history| history.end.erased.clear()), [Lost]);
    assert_eq!(after_erasure(|history| history.erasures.clear()), [Lost]);
    let skipped_too_early = |history: &mut History| {
        history.arrivals.push(refused_at(14_000));
        history.erasures[0] = erasure_of(1, 35);
    };
    assert_eq!(after_erasure(skipped_too_early), [Order]);
}

#[test]
fn only_a_request_that_was_in_transit_arrives_after_the_erasure() {
    let sent = |times: &[u64]| after_erasure(|history| history.arrivals.extend(times.iter().copied().map(refused_at)));
    assert_eq!(sent(&[14_990, 15_100]), []);
    assert_eq!(sent(&[15_600]), [ErasedContent]);
    assert_eq!(sent(&[15_010, 15_020]), [ErasedContent]);
}

#[test]
fn the_erasure_of_a_key_covers_the_events_that_were_acknowledged_before_it() {
    let erase_key = |began| {
        after_erasure(|history| {
            history.has_keys = true;
            history.erasures[0].target = ErasureTarget::Key { repository: 0, key: usual_key(1).unwrap() };
            history.erasures[0].began = second(began);
            history.arrivals.push(refused_at(20_000));
        })
    };
    assert_eq!((erase_key(4), erase_key(2)), (vec![ErasedContent], vec![]));
}

#[test]
fn a_frozen_worker_may_send_only_what_it_began_before_the_erasure_returned() {
    let thaw = |frozen_at| {
        after_erasure(|history| {
            history.faults.push(Fault { began: second(frozen_at), ..fault_at(FaultKind::Freeze, 25) });
            history.arrivals.push(refused_at(25_100));
        })
    };
    assert_eq!((thaw(14), thaw(17)), (vec![], vec![ErasedContent]));
}

#[test]
fn erased_content_comes_back_only_with_a_promotion_that_lost_the_erasure() {
    let promote = |is_kept: bool, at| {
        after_erasure(|history| {
            let old = DatabaseContents { erased: [1].into(), ..DatabaseContents::default() };
            let new = if is_kept { old.clone() } else { DatabaseContents::default() };
            history.promotions.push(Promotion::between(old, new, second(at)..=second(at)));
            history.arrivals.push(arrival(0, 2, 40));
        })
    };
    assert_eq!(promote(false, 35), []);
    assert_eq!([promote(true, 35), promote(false, 45), promote(false, 12)], [[ErasedContent]; 3]);
}

#[test]
fn an_erasure_excuses_one_repeat_of_the_batch_that_it_cancelled() {
    let again = |times: &[u64]| {
        after_erasure(|history| {
            history.arrivals[0].events.extend(arrival(0, 2, 10).events);
            history.arrivals.extend(times.iter().map(|at| arrival(0, 1, *at)));
        })
    };
    assert_eq!(again(&[16]), []);
    assert_eq!([again(&[12]), again(&[16, 18])], [[Repeat]; 2]);
}

#[test]
fn retention_must_keep_what_a_paused_subscription_waits_for() {
    assert_eq!(verdict(|history| _ = history.end.removed.insert(0)), [Lost]);
}
