//! Checks that only what was asked for is erased or removed, and that no request with erased content starts after the
//! erasure has returned.
//!
//! A receiver sees when a request arrives, and not when it started. It knows that a request started after an erasure
//! returned if it arrives more than [`IN_TRANSIT`] later, or if the request before it in its lane arrived later too.
//! Neither holds for a request that a frozen worker had started, and sends when it thaws.

use std::collections::HashMap;
use std::time::Duration;

use super::{IN_TRANSIT, Report, Violation, comes_after_thaw};
use crate::traffic::history::{Arrival, History, KEPT_REPOSITORIES};
use crate::traffic::operations::{Erasure, ErasureTarget};

pub struct Erasures<'a> {
    history: &'a History,
    /// For each event that was ever erased, when the first call began that may have done it.
    erased_from: HashMap<usize, Duration>,
    /// For each event, the calls that promised that it is erased.
    promises: HashMap<usize, Vec<&'a Erasure>>,
}

/// Checks what the database erased and removed, and returns what the other checks need to know of it.
pub fn check<'a>(history: &'a History, report: &mut Report) -> Erasures<'a> {
    let mut erased_from = HashMap::new();
    let lost = history.promotions.iter().flat_map(|promotion| &promotion.lost_erasures);
    for &publish in history.end.erased.iter().chain(lost) {
        let calls = history.erasures.iter().filter(|erasure| erasure.may_cover(history, publish));
        match calls.map(|erasure| erasure.began).min() {
            Some(began) => _ = erased_from.insert(publish, began),
            None => report.note(Violation::Lost, || format!("event {publish} was erased, and nobody asked for that")),
        }
    }
    for &publish in &history.end.removed {
        if history.publishes[publish].repository < KEPT_REPOSITORIES {
            report.note(Violation::Lost, || format!("event {publish} was removed while a paused subscription waited"));
        }
    }
    report.seen.removed_events = history.end.removed.len();

    let mut promises = HashMap::<_, Vec<_>>::new();
    for erasure in history.erasures.iter().filter(|erasure| erasure.succeeded) {
        *match erasure.target {
            ErasureTarget::Event(_) => &mut report.seen.event_erasures,
            ErasureTarget::Key { .. } => &mut report.seen.key_erasures,
        } += 1;
        for publish in (0..history.publishes.len()).filter(|publish| erasure.covers(history, *publish)) {
            promises.entry(publish).or_default().push(erasure);
        }
    }
    Erasures { history, erased_from, promises }
}

impl Erasures<'_> {
    /// Whether the event was erased in some history, by a call that may have begun by this time.
    pub fn may_have_hit(&self, publish: usize, at: Duration) -> bool {
        self.erased_from.get(&publish).is_some_and(|from| *from <= at)
    }

    pub fn check_lane(&self, lane: &[&Arrival], report: &mut Report) {
        let mut earliest_start = Duration::ZERO;
        for arrival in lane {
            let frozen_at = self.frozen_at(arrival);
            let started_after = match frozen_at {
                Some(frozen_at) => frozen_at,
                None => earliest_start.max(arrival.at.saturating_sub(IN_TRANSIT)),
            };
            for event in &arrival.events {
                let mut promises = self.promises.get(&event.publish).into_iter().flatten();
                let broken =
                    promises.find(|it| it.ended < started_after && !self.was_undone(it, event.publish, arrival.at));
                if let Some(erasure) = broken {
                    report.note(Violation::ErasedContent, || {
                        format!("{arrival}. It started after {started_after:.3?}, despite {erasure:?}")
                    });
                }
            }
            if frozen_at.is_none() {
                earliest_start = arrival.at;
            }
        }
    }

    /// If the request may come from a worker that has just thawed, returns a time before that request started.
    fn frozen_at(&self, arrival: &Arrival) -> Option<Duration> {
        let freezes =
            self.history.faults.iter().filter(|fault| {
                comes_after_thaw(fault, arrival.at) && fault.subscriptions.contains(&arrival.subscription)
            });
        freezes.map(|fault| fault.began.saturating_sub(IN_TRANSIT)).min()
    }

    /// Whether a promotion before this time brought the content back, or kept the erasure from finding the event.
    fn was_undone(&self, erasure: &Erasure, publish: usize, at: Duration) -> bool {
        self.history.promotions.iter().filter(|promotion| *promotion.outage.start() <= at).any(|promotion| {
            let is_back = promotion.lost_erasures.contains(&publish) || promotion.lost_removals.contains(&publish);
            (is_back && erasure.began <= *promotion.outage.end()) || promotion.lost_commits.contains(&publish)
        })
    }
}
