//! Checks the duplicates of events that an operator asked to resend.
//!
//! A receiver cannot tell a resent request from another duplicate, so these are matched with causes one by one. A
//! resend explains one duplicate of each of its events. A fault of the database explains two, since the live delivery
//! and the resend may both go back. A worker's fault explains as many in total as there can be requests in flight.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::repeats::{Cause, StepBack, assign};
use super::{Report, Violation};
use crate::traffic::history::{Arrival, CONCURRENCY, History, Order};
use crate::traffic::operations::{Resend, Selection};

/// One duplicate that is allowed. Resends and causes are identified by their places in their lists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Allowance {
    Resend { resend: usize, sequence: u64 },
    Database { cause: usize, sequence: u64, turn: usize },
    Worker { cause: usize, slot: usize },
}

/// Judges the requests that repeat an event of a resend, and returns all the others.
pub fn check<'a>(
    history: &History,
    subscription: usize,
    arrivals: &[&'a Arrival],
    report: &mut Report,
) -> Vec<&'a Arrival> {
    let resends = Vec::from_iter(history.resends.iter().filter(|resend| resend.subscription == subscription));
    let causes = Cause::all(history, subscription);
    let slots = if history.order_of(subscription) == Order::Feed { 1 } else { CONCURRENCY };
    let (mut live, mut duplicates, mut candidates) = (Vec::new(), Vec::new(), Vec::new());
    let mut first_sent = HashMap::<u64, Duration>::new();
    for &arrival in arrivals {
        let (event, at) = (&arrival.events[0], arrival.at);
        let sequence = event.sequence;
        let asking = (0..resends.len()).filter(|place| resends[*place].began <= at && resends[*place].covers(event));
        let mut allowances = Vec::from_iter(asking.map(|resend| Allowance::Resend { resend, sequence }));
        let Some(&sent_at) = first_sent.get(&sequence).filter(|_| !allowances.is_empty()) else {
            live.push(arrival);
            if arrival.accepted_at.is_some() {
                first_sent.entry(sequence).or_insert(at);
            }
            continue;
        };
        if arrival.accepted_at.is_none() {
            continue;
        }
        let step = StepBack { sequence, at, sent_at, moved_on_at: at, repeats_last_request: true };
        for cause in (0..causes.len()).filter(|cause| causes[*cause].may_repeat(history, subscription, &step)) {
            match causes[cause].hits_the_database() {
                true => allowances.extend((0..2).map(|turn| Allowance::Database { cause, sequence, turn })),
                false => allowances.extend((0..slots).map(|slot| Allowance::Worker { cause, slot })),
            }
        }
        duplicates.push(arrival);
        candidates.push(allowances);
    }
    let mut explained = HashMap::new();
    for (place, arrival) in duplicates.iter().enumerate() {
        if !assign(place, &candidates, &mut explained, &mut Vec::new()) {
            report.note(Violation::Repeat, || format!("{arrival}, more often than resends and faults explain"));
        }
    }
    for resend in resends {
        check_result(resend, &duplicates, report);
    }
    live
}

/// Checks that the receiver accepted at least as many events as the API reported.
fn check_result(resend: &Resend, duplicates: &[&Arrival], report: &mut Report) {
    let Some((ended, delivered)) = resend.result else { return };
    let meanwhile = duplicates.iter().filter(|arrival| (resend.began..=ended).contains(&arrival.at));
    let events = meanwhile.map(|arrival| &arrival.events[0]).filter(|event| resend.covers(event));
    let accepted = HashSet::<u64>::from_iter(events.map(|event| event.sequence)).len();
    if accepted < delivered {
        report.note(Violation::Lost, || format!("only {accepted} events arrived for {resend:?}"));
    }
    *match resend.selection {
        Selection::Sequence(_) => &mut report.seen.resent_singly,
        Selection::Period(_) => &mut report.seen.resent_in_bulk,
    } += delivered;
}
