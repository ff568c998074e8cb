//! The duplicates that a resend explains, and those that it must cause.

use super::*;
use crate::traffic::operations::{Resend, Selection};

/// Subscription 0 is asked at second 40 to resend the first two events, and gets each `(sequence, second)` again.
fn resent(delivered: Option<usize>, fault: Option<Fault>, again: &[(u64, u64)]) -> Vec<Violation> {
    verdict(|history| {
        let result = delivered.map(|count| (second(50), count));
        history.resends.push(Resend { subscription: 0, selection: Selection::Period(1..3), began: second(40), result });
        history.faults.extend(fault);
        history.arrivals.extend(again.iter().map(|(sequence, at)| arrival(0, *sequence, *at)));
    })
}

#[test]
fn a_resend_explains_one_duplicate_of_each_of_its_events() {
    assert_eq!(resent(None, None, &[(1, 42), (2, 44)]), []);
    assert_eq!(resent(None, None, &[(1, 42), (1, 44)]), [Repeat]);
    assert_eq!(resent(None, None, &[(3, 42)]), [Repeat]);
    assert_eq!(resent(None, None, &[(1, 35)]), [Repeat]);
}

#[test]
fn a_kill_explains_one_more_duplicate_of_a_resend() {
    let kill = |at| Some(fault_at(FaultKind::Kill, at));
    assert_eq!(resent(None, kill(43), &[(1, 42), (1, 44), (2, 46)]), []);
    assert_eq!(resent(None, kill(43), &[(1, 42), (1, 44), (2, 46), (2, 48)]), [Repeat]);
    assert_eq!(resent(None, kill(45), &[(1, 42), (1, 44)]), [Repeat]);
}

#[test]
fn what_a_resend_reports_as_delivered_has_arrived() {
    assert_eq!(resent(Some(2), None, &[(1, 42), (2, 44)]), []);
    assert_eq!(resent(Some(2), None, &[(1, 42)]), [Lost]);
}
