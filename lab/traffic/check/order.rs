//! Checks that sequences follow the order of publishing, and that the events of a lane first arrive in sequence order.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use super::erasures::Erasures;
use super::identity::PublishIds;
use super::{Report, Violation, comes_after_thaw};
use crate::traffic::history::{Arrival, History, Order, Outcome, ReceivedEvent};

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
/// accepted. Nothing needs to wait for an erased event, and events from after a promotion need not wait for an id that
/// it lost.
pub fn check_first_arrivals(
    history: &History,
    all: &[PublishIds],
    erasures: &Erasures,
    arrivals: &[&Arrival],
    report: &mut Report,
) {
    let lost_by = |event: &ReceivedEvent| all.get(event.publish)?.lost.get(&event.sequence).copied();
    // The events that may still hold back a later request: when each was first accepted, the promotion that lost it,
    // and its publish.
    let mut open = BTreeMap::<u64, (Duration, Option<usize>, usize)>::new();
    let (mut seen, mut highest) = (HashSet::new(), 0);
    for arrival in arrivals {
        let first = &arrival.events[0];
        open.retain(|sequence, (accepted_at, promotion, publish)| {
            let is_left_behind = *sequence < first.sequence && promotion.is_some() && *promotion != lost_by(first);
            *accepted_at > arrival.at && !is_left_behind && !erasures.may_have_hit(*publish, arrival.at)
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
                // An erased event is late if its request was cancelled, or if a promotion lost the erasure.
                let was_passed = event.sequence < highest && !erasures.may_have_hit(event.publish, arrival.at);
                if (was_passed && !may_be_late()) || overtakes {
                    report.note(Violation::Order, || {
                        format!("{arrival}. It came after {highest}, with {:?} not yet accepted", open.keys())
                    });
                }
                highest = highest.max(event.sequence);
                open.insert(event.sequence, (Duration::MAX, lost_by(event), event.publish));
            }
            if let Some((accepted_at, ..)) = open.get_mut(&event.sequence) {
                *accepted_at = arrival.accepted_at.unwrap_or(Duration::MAX).min(*accepted_at);
            }
        }
    }
}

/// Checks the events that were published under a stricter order than the subscription began with. That order holds
/// from its acknowledgement until the next change begins, or until a promotion that may have lost it.
pub fn check_changed_orders(
    history: &History,
    all: &[PublishIds],
    erasures: &Erasures,
    subscription: usize,
    arrivals: &[&Arrival],
    report: &mut Report,
) {
    let changes = Vec::from_iter(history.order_changes.iter().filter(|change| change.subscription == subscription));
    for (place, change) in changes.iter().enumerate() {
        let is_stricter = change.order < history.order_of(subscription);
        let Some(from) = change.acknowledged_at.filter(|_| is_stricter) else { continue };
        let outages = history.promotions.iter().map(|promotion| &promotion.outage);
        let promotions = outages.filter(|outage| *outage.end() >= change.began).map(|outage| *outage.start());
        let until = promotions.chain(changes.get(place + 1).map(|next| next.began)).min().unwrap_or(Duration::MAX);
        let is_new = |arrival: &&Arrival| {
            arrival.at < until && history.publishes.get(arrival.events[0].publish).is_some_and(|it| it.began > from)
        };
        let under_it = Vec::from_iter(arrivals.iter().copied().filter(is_new));
        report.seen.requests_in_changed_order += under_it.len();
        for lane in history.lanes(change.order, &under_it) {
            check_first_arrivals(history, all, erasures, &lane, report);
        }
    }
}

/// How many events were accepted while an earlier one of another key had been refused, and was still waiting.
pub fn count_overtakers(history: &History, subscription: usize, arrivals: &[&Arrival]) -> usize {
    let mut stuck = HashMap::new();
    let overtakes = |arrival: &&&Arrival| {
        let ReceivedEvent { sequence, publish, .. } = arrival.events[0];
        match arrival.accepted_at {
            None => stuck.insert(history.key_of(publish), sequence),
            Some(_) => stuck.remove(&history.key_of(publish)),
        };
        arrival.accepted_at.is_some() && stuck.values().any(|refused| *refused < sequence)
    };
    if history.order_of(subscription) == Order::Key { arrivals.iter().filter(overtakes).count() } else { 0 }
}
