//! Judges a history by the promises in docs/guarantees.md. It knows nothing of how a worker works.
//!
//! A promotion is allowed two things, each only for what it was seen to lose:
//!
//! - A lost commit may never arrive. A lost cursor makes the events after the surviving one repeat,
//!   with the same ids and bodies.
//! - An SQL event whose sequencing alone was lost must arrive under a new id, even where it has
//!   arrived under the lost one.

mod content;
mod identity;
mod order;
mod repeats;
mod report;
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
    for subscription in 0..SUBSCRIPTIONS {
        let arrivals = Vec::from_iter(history.arrivals.iter().filter(|arrival| arrival.subscription == subscription));
        content::check(history, &ids, subscription, &arrivals, &mut report);
        let lanes = history.lanes(subscription, &arrivals);
        lanes.iter().for_each(|lane| order::check_first_arrivals(history, &ids, lane, &mut report));
        repeats::check(history, subscription, &lanes, &mut report);
        report.passed_stuck_keys += order::count_overtakers(history, subscription, &arrivals);
    }
    let rolled_back = history.publishes.iter().any(|publish| publish.outcome == Outcome::RolledBack);
    if report.deliveries < least_deliveries || report.acknowledged.contains(&0) || !rolled_back {
        report.note(Violation::TooLittleTraffic, || {
            format!("{least_deliveries} deliveries and every way of publishing are needed")
        });
    }
    report
}

/// Notes a violation if the faults were too mild to prove anything about promotions, stuck keys or overlapping faults.
pub fn check_coverage(report: &mut Report) {
    if report.overlapping_faults == 0 {
        report.note(Violation::TooMildFaults, || "no two faults overlapped".into());
    }
    if report.passed_stuck_keys == 0 {
        report.note(Violation::TooMildFaults, || "no event passed a stuck key".into());
    }
    if report.lost_acknowledged == 0 {
        report.note(Violation::TooMildFaults, || "no promotion lost an acknowledged commit".into());
    }
}

/// Whether a request that came at this time may be one that a frozen worker was about to send.
fn comes_after_thaw(fault: &Fault, at: Duration) -> bool {
    fault.kind == FaultKind::Freeze && (fault.ended..fault.ended + IN_TRANSIT).contains(&at)
}
