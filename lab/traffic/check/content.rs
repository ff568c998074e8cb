//! Checks that each subscription accepted every event that it should have got, unless it was erased, and was sent no other.

use std::collections::HashSet;

use super::identity::PublishIds;
use super::{Report, Violation};
use crate::traffic::history::{Arrival, History, Outcome, Publish, has_filter, repository_of};

pub fn check(history: &History, all: &[PublishIds], subscription: usize, arrivals: &[&Arrival], report: &mut Report) {
    let is_wanted = |publish: &Publish| {
        publish.repository == repository_of(subscription)
            && !(publish.is_rare && has_filter(subscription))
            && publish.outcome != Outcome::RolledBack
    };
    let mut accepted = HashSet::new();
    for arrival in arrivals {
        for event in &arrival.events {
            if !history.publishes.get(event.publish).is_some_and(is_wanted) {
                report.note(Violation::Invented, || format!("s{subscription} got {event:?}"));
            } else if arrival.accepted_at.is_some() && !all[event.publish].lost.contains_key(&event.sequence) {
                accepted.insert(event.publish);
            }
        }
    }
    for (number, (publish, ids)) in history.publishes.iter().zip(all).enumerate() {
        if is_wanted(publish) && ids.is_due(publish) && !accepted.contains(&number) {
            if history.end.erased.contains(&number) {
                report.seen.withheld_by_erasure += 1;
                continue;
            }
            report.note(Violation::Lost, || format!("s{subscription} never took event {number}, {publish:?}"));
        }
    }
}
