//! A subscription accepts every event that it is due, and gets no other.

use std::collections::HashSet;

use super::identity::Ids;
use super::{Broken, Report};
use crate::traffic::history::{Arrival, Fate, History, Publish, is_picky, repository_of};

pub fn check(history: &History, all: &[Ids], subscription: usize, arrivals: &[&Arrival], report: &mut Report) {
    let is_wanted = |publish: &Publish| {
        publish.repository == repository_of(subscription)
            && !(publish.is_rare && is_picky(subscription))
            && publish.fate != Fate::RolledBack
    };
    let mut accepted = HashSet::new();
    for arrival in arrivals {
        for event in &arrival.events {
            if !history.publishes.get(event.publish).is_some_and(is_wanted) {
                report.note(Broken::Invented, || format!("s{subscription} got {event:?}"));
            } else if arrival.accepted_at.is_some() && !all[event.publish].lost.contains_key(&event.sequence) {
                accepted.insert(event.publish);
            }
        }
    }
    for (number, (publish, ids)) in history.publishes.iter().zip(all).enumerate() {
        if is_wanted(publish) && ids.is_due(publish) && !accepted.contains(&number) {
            report.note(Broken::Lost, || format!("s{subscription} never took event {number}, {publish:?}"));
        }
    }
}
