//! Judges a history by the promises in docs/guarantees.md. It knows nothing of how a worker works.
//!
//! A promotion, or a restore of older files, is allowed three things, each only for what it was seen to lose:
//!
//! - A lost commit may never arrive. A lost cursor makes the events after the surviving one repeat,
//!   with the same ids and bodies.
//! - An SQL event whose sequencing alone was lost must arrive under a new id, even where it has
//!   arrived under the lost one.
//! - An event whose erasure was lost is delivered after all.

mod content;
mod coverage;
mod erasures;
mod identity;
mod order;
mod repeats;
mod report;
mod resends;
mod rows;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use self::report::{Report, Violation};
use super::history::{Fault, FaultKind, History, Outcome, SUBSCRIPTIONS};

/// A request that was in transit when its worker ended may reach the receiver this much later.
const IN_TRANSIT: Duration = Duration::from_millis(500);

pub fn check(history: &History, least_deliveries: usize) -> Report {
    let mut report = Report::counting(history);
    (0..history.unreadable)
        .for_each(|_| report.note(Violation::Invented, || "a request had a wrong signature or body".into()));
    let ids = identity::check(history, &mut report);
    order::check_publishing(history, &ids, &mut report);
    rows::check_sequences(history, &mut report);
    let erasures = erasures::check(history, &mut report);
    for subscription in 0..SUBSCRIPTIONS {
        let arrivals = Vec::from_iter(history.arrivals.iter().filter(|arrival| arrival.subscription == subscription));
        let order = history.order_of(subscription);
        content::check(history, &ids, subscription, &arrivals, &mut report);
        rows::check_arrivals(history, &ids, subscription, &arrivals, &mut report);
        for lane in history.lanes(order, &arrivals) {
            erasures.check_lane(&lane, &mut report);
        }
        let live = resends::check(history, subscription, &arrivals, &mut report);
        let lanes = history.lanes(order, &live);
        for lane in &lanes {
            order::check_first_arrivals(history, &ids, &erasures, lane, &mut report);
        }
        order::check_changed_orders(history, &ids, &erasures, subscription, &live, &mut report);
        repeats::check(history, &erasures, subscription, &lanes, &mut report);
        report.seen.passed_stuck_keys += order::count_overtakers(history, subscription, &live);
    }
    let rolled_back = history.publishes.iter().any(|publish| publish.outcome == Outcome::RolledBack);
    if report.deliveries < least_deliveries || report.acknowledged.contains(&0) || !rolled_back {
        report.note(Violation::TooLittleTraffic, || {
            format!("{least_deliveries} deliveries and every way of publishing are needed")
        });
    }
    report
}

/// Notes a violation for each hard case that never happened.
pub fn check_coverage(report: &mut Report) {
    for (_, what) in report.seen.counts().into_iter().filter(|(count, _)| *count == 0) {
        report.note(Violation::TooMildFaults, || format!("no {what}"));
    }
}

/// Whether a request that came at this time may be one that a frozen worker was about to send.
fn comes_after_thaw(fault: &Fault, at: Duration) -> bool {
    fault.kind == FaultKind::Freeze && (fault.ended..fault.ended + IN_TRANSIT).contains(&at)
}
