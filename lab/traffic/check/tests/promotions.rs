//! What a promotion is allowed, and each way of going beyond it.

use super::*;
use crate::traffic::history::Rejoin;
use crate::traffic::losses::{DatabaseContents, Promotion};

/// The publishes of [`promoted`], by what happens to them.
const KEPT: usize = 2;
const RESEQUENCED: usize = 4;
const LOST_SQL: usize = 5;
const LOST_HTTP: usize = 6;
const LATER: usize = 7;

fn carrying(subscription: usize, sequence: u64, publish: usize, at: u64) -> Arrival {
    let events = vec![ReceivedEvent { sequence, publish, digest: sequence, stamp: None }];
    Arrival { subscription, at: second(at), events, accepted_at: Some(second(at + 1)) }
}

fn to_all(history: &mut History, sequence: u64, publish: usize, at: u64) {
    let followers = (0..SUBSCRIPTIONS).step_by(REPOSITORIES);
    history.arrivals.extend(followers.map(|subscription| carrying(subscription, sequence, publish, at)));
}

/// Goes on from [`good`]. The old primary gives the sequences 4 to 6, which only subscription 0 gets,
/// at the seconds 40, 42 and 44. The replica that is promoted at second 50 has the first of these events
/// in its inbox, and every cursor at 2. It gives that event the sequence 100, and a later one 101.
fn promoted(history: &mut History) {
    for (by_sql, began, receipt) in [(true, 32, None), (true, 34, None), (false, 36, Some(6)), (false, 52, Some(101))] {
        let (began, outcome) = (second(began), Outcome::Acknowledged(second(began + 1)));
        history.publishes.push(Publish { by_sql, outcome, receipt, ..Publish::new(0, began) });
    }
    let kept = [(0, 1), (1, 2), (KEPT, 3)];
    let lost = [(RESEQUENCED, 4), (LOST_SQL, 5), (LOST_HTTP, 6)];
    history.arrivals.extend(lost.map(|(publish, sequence)| carrying(0, sequence, publish, 32 + 2 * sequence)));
    let old = DatabaseContents { sequences: kept.into_iter().chain(lost).collect(), ..DatabaseContents::default() };
    let cursors = (0..SUBSCRIPTIONS).map(|subscription| (subscription, 2)).collect();
    let new = DatabaseContents {
        sequences: kept.into(),
        inbox: [RESEQUENCED].into(),
        cursors,
        ..DatabaseContents::default()
    };
    history.promotions.push(Promotion::between(old, new, second(49)..=second(50)));
    to_all(history, 100, RESEQUENCED, 60);
    to_all(history, 101, LATER, 70);
}

fn after_promotion(change: impl FnOnce(&mut History)) -> Vec<Violation> {
    verdict(|history| {
        promoted(history);
        change(history);
    })
}

fn withhold(history: &mut History, is_withheld: impl Fn(usize, u64) -> bool) {
    history.arrivals.retain(|arrival| !is_withheld(arrival.subscription, arrival.events[0].sequence));
}

fn arrival_of(history: &mut History, subscription: usize, sequence: u64) -> &mut Arrival {
    let is_it = |arrival: &&mut Arrival| arrival.subscription == subscription && arrival.events[0].sequence == sequence;
    history.arrivals.iter_mut().find(is_it).unwrap()
}

#[test]
fn the_losses_are_what_only_the_old_primary_held() {
    let old = DatabaseContents {
        sequences: [(0, 1), (1, 2), (2, 3)].into(),
        inbox: [3, 4].into(),
        ..DatabaseContents::default()
    };
    let new = DatabaseContents { sequences: [(0, 1)].into(), inbox: [1, 3].into(), ..DatabaseContents::default() };
    let promotion = Promotion::between(old, new, second(0)..=second(1));
    assert_eq!(promotion.lost_commits, [2, 4].into());
    assert_eq!(promotion.lost_sequences, [(1, 2), (2, 3)].into());
}

#[test]
fn only_a_commit_that_was_lost_may_fail_to_arrive() {
    assert_eq!(after_promotion(|_| {}), []);
    assert_eq!(after_promotion(|history| withhold(history, |_, sequence| (4..=6).contains(&sequence))), []);
    assert_eq!(after_promotion(|history| withhold(history, |to, sequence| (to, sequence) == (5, 3))), [Lost]);
    assert_eq!(after_promotion(|history| withhold(history, |_, sequence| sequence == 101)), [Lost]);
    assert_eq!(after_promotion(|history| _ = history.promotions[0].lost_commits.remove(&LOST_SQL)), [Lost]);
}

#[test]
fn an_event_that_lost_only_its_sequence_must_arrive_everywhere_under_one_new_id() {
    assert_eq!(after_promotion(|history| withhold(history, |to, sequence| (to, sequence) == (0, 100))), [Lost]);
    assert_eq!(after_promotion(|history| to_all(history, 102, RESEQUENCED, 80)), [Identity]);
    let unanswered_and_dropped = |history: &mut History| {
        history.publishes[RESEQUENCED].outcome = Outcome::Unknown;
        withhold(history, |_, sequence| sequence == 100);
    };
    assert_eq!(after_promotion(unanswered_and_dropped), [Lost]);
}

#[test]
fn no_other_event_gets_a_new_id() {
    let comes_back = |publish: usize| {
        after_promotion(|history| {
            history.publishes[publish].outcome = Outcome::Unknown;
            to_all(history, 102, publish, 80);
        })
    };
    assert_eq!(comes_back(KEPT), [Identity]);
    assert_eq!(comes_back(LOST_SQL), [Identity]);
    assert_eq!(comes_back(LOST_HTTP), [Identity]);
    assert_eq!(after_promotion(|history| history.publishes[RESEQUENCED].by_sql = false), [Identity]);
}

#[test]
fn a_lost_publish_that_is_sent_again_is_a_new_commit() {
    let send_again = |history: &mut History| {
        let publish = &mut history.publishes[LOST_HTTP];
        (publish.requests, publish.receipt, publish.outcome) = (2, Some(102), Outcome::Acknowledged(second(75)));
    };
    assert_eq!(after_promotion(send_again), [Lost]);
    assert_eq!(after_promotion(|history| _ = (send_again(history), to_all(history, 102, LOST_HTTP, 80))), []);

    // The request that was given up may also be the one that commits again, after the other was answered.
    let overtaken = |history: &mut History| {
        history.publishes[LOST_HTTP].requests = 2;
        to_all(history, 102, LOST_HTTP, 80);
    };
    assert_eq!(after_promotion(overtaken), []);
}

#[test]
fn a_lost_id_never_carries_another_event_even_if_it_never_arrived() {
    let broken = after_promotion(|history| {
        withhold(history, |_, sequence| [4, 5, 6, 100].contains(&sequence));
        to_all(history, 5, RESEQUENCED, 60);
    });
    assert_eq!(broken, [Identity]);
}

#[test]
fn a_promotion_excuses_one_step_back_to_behind_the_cursor_that_it_kept() {
    let again = |again: &[(u64, usize, u64)]| {
        after_promotion(|history| {
            history.arrivals.extend(again.iter().map(|(sequence, publish, at)| carrying(5, *sequence, *publish, *at)));
        })
    };
    assert_eq!(again(&[(3, KEPT, 52)]), []);
    assert_eq!(again(&[(2, 1, 52), (3, KEPT, 54)]), [Repeat]);
    assert_eq!(again(&[(3, KEPT, 52), (3, KEPT, 54)]), [Repeat]);
    assert_eq!(again(&[(3, KEPT, 45)]), [Repeat]);
    assert_eq!(again(&[(100, RESEQUENCED, 65)]), [Repeat]);
    let other_body = Arrival {
        events: vec![ReceivedEvent { sequence: 3, publish: KEPT, digest: 0, stamp: None }],
        ..arrival(5, 3, 52)
    };
    assert_eq!(after_promotion(|history| history.arrivals.push(other_body)), [Identity]);
}

#[test]
fn only_a_later_history_may_leave_a_refused_lost_id_behind() {
    assert_eq!(after_promotion(|history| arrival_of(history, 0, 6).accepted_at = None), []);
    assert_eq!(after_promotion(|history| arrival_of(history, 0, 5).accepted_at = None), [Order]);
    assert_eq!(after_promotion(|history| arrival_of(history, 5, 3).accepted_at = Some(second(65))), [Order]);
}

#[test]
fn a_lost_id_comes_after_a_new_one_only_from_a_worker_that_was_frozen() {
    let late = |fault: Option<Fault>| {
        after_promotion(|history| {
            *arrival_of(history, 0, 6) = carrying(0, 6, LOST_HTTP, 65);
            history.faults.extend(fault);
        })
    };
    assert_eq!(late(None), [Order]);
    assert_eq!(late(Some(fault_at(FaultKind::Freeze, 65))), []);
    assert_eq!(late(Some(fault_at(FaultKind::Freeze, 55))), [Order]);
}

#[test]
fn publishing_order_holds_in_the_lost_history_and_in_the_surviving_one() {
    assert_eq!(after_promotion(|history| history.publishes[LOST_SQL].began = second(38)), [Order]);
    let behind_a_later_one = |history: &mut History| {
        withhold(history, |_, sequence| sequence == 100);
        to_all(history, 102, RESEQUENCED, 80);
    };
    assert_eq!(after_promotion(behind_a_later_one), [Order]);
}

#[test]
fn a_restore_must_not_give_a_lost_id_to_an_event_that_only_the_database_shows() {
    let stored_as = |sequence| {
        after_promotion(|history| {
            history.promotions[0].is_restore = true;
            history.end.sequences.insert(history.publishes.len(), sequence);
            history.end.erased.insert(history.publishes.len());
            history.erasures.push(super::erasures::erasure_of(history.publishes.len(), 90));
            history.publishes.push(Publish::new(0, second(30)));
        })
    };
    assert_eq!((stored_as(99), stored_as(6)), (vec![], vec![Identity]));
}

#[test]
fn a_request_that_is_unsaved_when_its_worker_rejoins_repeats_but_delivery_goes_back_only_once() {
    let again = |rejoined_at: Option<u64>, again: &[(u64, usize, u64)]| {
        after_promotion(|history| {
            history.rejoins.extend(rejoined_at.map(|at| Rejoin { at: second(at), subscriptions: vec![5] }));
            history.arrivals.extend(again.iter().map(|(sequence, publish, at)| carrying(5, *sequence, *publish, *at)));
        })
    };
    assert_eq!(again(Some(61), &[(100, RESEQUENCED, 65)]), []);
    assert_eq!(again(Some(55), &[(100, RESEQUENCED, 65)]), [Repeat]);
    assert_eq!(again(Some(53), &[(3, KEPT, 52), (3, KEPT, 54)]), [Repeat]);
}

#[test]
fn a_fault_run_fails_for_each_hard_case_that_never_happened() {
    let mut history = good();
    promoted(&mut history);
    history.arrivals.sort_by_key(|arrival| arrival.at);
    history.faults =
        vec![Fault { healed: second(86), ..fault_at(FaultKind::Stall, 80) }, fault_at(FaultKind::Kill, 83)];
    let missing = |history: &History| {
        let mut report = check(history, 0);
        check_coverage(&mut report);
        let seen = report.seen;
        (
            seen.overlapping_faults,
            seen.lost_acknowledged,
            seen.ids_lost_by_restores,
            report.violations[&TooMildFaults].0,
        )
    };
    assert_eq!(missing(&history), (2, 2, 0, 10));
    history.promotions[0].is_restore = true;
    assert_eq!(missing(&history), (2, 0, 3, 10));
    history.faults[1] = fault_at(FaultKind::Kill, 87);
    assert_eq!(missing(&history), (0, 0, 3, 11));
}
