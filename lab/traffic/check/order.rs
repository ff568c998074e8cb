//! Checks that sequences follow the order of publishing, and that the events of a lane first arrive in sequence order.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::identity::PublishIds;
use super::{Report, Violation, comes_after_thaw};
use crate::traffic::history::{Arrival, History, Order, Outcome, ReceivedEvent, key_of};

/// Checks that an event that was acknowledged before another publish began has the lower sequence. A sequence that a
/// promotion lost is compared with the surviving ones below it, and with those that the same promotion lost.
pub fn check_publishing(history: &History, all: &[PublishIds], report: &mut Report) {
    let mut placed = Vec::new();
    for (publish, ids) in history.publishes.iter().zip(all) {
        placed.extend(ids.surviving.map(|sequence| (sequence, None, publish)));
        placed.extend(ids.lost.iter().map(|(sequence, promotion)| (*sequence, Some(*promotion), publish)));
    }
    placed.sort_by_key(|(sequence, ..)| *sequence);
    let mut last_begun = HashMap::<_, Duration>::new();
    for (sequence, lost_by, publish) in placed {
        let begun = |lost_by| last_begun.get(&(publish.repository, lost_by)).copied().unwrap_or_default();
        let latest = begun(None).max(begun(lost_by));
        // A response over HTTP acknowledges only the commit whose sequence it contains.
        let was_answered = publish.receipt.is_none_or(|receipt| receipt == sequence);
        if was_answered && matches!(publish.outcome, Outcome::Acknowledged(at) if at < latest) {
            report.note(Violation::Order, || {
                format!("{publish:?} got sequence {sequence}, behind one that began at {latest:?}")
            });
        }
        last_begun.insert((publish.repository, lost_by), publish.began.max(latest));
    }
}

/// Checks that the events of a lane first arrive in sequence order, each only after all events of earlier requests were
/// accepted. The exception is an id that a promotion lost: events from after that promotion need not wait for it.
pub fn check_first_arrivals(history: &History, all: &[PublishIds], arrivals: &[&Arrival], report: &mut Report) {
    let lost_by = |event: &ReceivedEvent| all.get(event.publish)?.lost.get(&event.sequence).copied();
    // The events that may still hold back a later request: when each was first accepted, and the promotion that lost
    // it.
    let mut open = BTreeMap::<u64, (Duration, Option<usize>)>::new();
    let (mut seen, mut highest) = (HashSet::new(), 0);
    for arrival in arrivals {
        let first = &arrival.events[0];
        open.retain(|sequence, (accepted_at, promotion)| {
            let is_left_behind = *sequence < first.sequence && promotion.is_some() && *promotion != lost_by(first);
            *accepted_at > arrival.at && !is_left_behind
        });
        let overtakes = open.keys().next().is_some_and(|waiting| *waiting < first.sequence);
        for event in &arrival.events {
            if seen.insert(event.sequence) {
                // A frozen worker's late request is normally a duplicate. It can be a first arrival only if a promotion
                // lost its event, so that no other worker could send it.
                let may_be_late = || {
                    let mut faults = history.faults.iter().filter(|fault| comes_after_thaw(fault, arrival.at));
                    lost_by(event).is_some() && faults.any(|fault| fault.subscriptions.contains(&arrival.subscription))
                };
                if (event.sequence < highest && !may_be_late()) || overtakes {
                    report.note(Violation::Order, || {
                        format!("{arrival:?} came after {highest}, with {open:?} not yet accepted")
                    });
                }
                highest = highest.max(event.sequence);
                open.insert(event.sequence, (Duration::MAX, lost_by(event)));
            }
            if let Some((accepted_at, _)) = open.get_mut(&event.sequence) {
                *accepted_at = arrival.accepted_at.unwrap_or(Duration::MAX).min(*accepted_at);
            }
        }
    }
}

/// How many events were accepted while an earlier one of another key had been refused, and was still waiting.
pub fn count_overtakers(history: &History, subscription: usize, arrivals: &[&Arrival]) -> usize {
    let mut stuck = HashMap::new();
    let overtakes = |arrival: &&&Arrival| {
        let ReceivedEvent { sequence, publish, .. } = arrival.events[0];
        match arrival.accepted_at {
            None => stuck.insert(key_of(publish), sequence),
            Some(_) => stuck.remove(&key_of(publish)),
        };
        arrival.accepted_at.is_some() && stuck.values().any(|refused| *refused < sequence)
    };
    if history.order_of(subscription) == Order::Key { arrivals.iter().filter(overtakes).count() } else { 0 }
}
