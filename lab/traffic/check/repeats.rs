//! Checks that every duplicate has a cause. A step back is a request that returns to an event that was already
//! accepted. Each needs a fault or a promotion that hit its subscription at that time. One cause explains at most one
//! step in each lane, and a worker's fault explains no more steps in total than there can be requests in flight.

use std::collections::HashMap;
use std::time::Duration;

use super::{IN_TRANSIT, Report, Violation, comes_after_thaw};
use crate::traffic::history::{Arrival, CONCURRENCY, Fault, FaultKind, History, Promotion};

/// PostgreSQL flushes an asynchronous commit within 600 ms. This is longer, to allow for load.
const UNFLUSHED: Duration = Duration::from_secs(2);

/// A request that goes back to an event that was accepted.
#[derive(Debug)]
struct StepBack {
    sequence: u64,
    at: Duration,
    /// When that event was last sent.
    sent_at: Duration,
    /// When the next request after that one arrived.
    moved_on_at: Duration,
    repeats_last_request: bool,
}

impl StepBack {
    /// Whether the event was first sent before this period ended, and sent again after it began.
    fn spans(&self, began: Duration, ended: Duration) -> bool {
        self.sent_at <= ended + IN_TRANSIT && self.at >= began
    }
}

#[derive(Clone, Copy)]
enum Cause<'a> {
    Fault(&'a Fault),
    Promotion(&'a Promotion),
}

pub fn check(history: &History, subscription: usize, lanes: &[Vec<&Arrival>], report: &mut Report) {
    let faults = history.faults.iter().filter(|fault| fault.subscriptions.contains(&subscription));
    let causes = Vec::from_iter(faults.map(Cause::Fault).chain(history.promotions.iter().map(Cause::Promotion)));
    let is_database_fault = |cause: &usize| !matches!(causes[*cause], Cause::Fault(Fault { worker: Some(_), .. }));
    let mut uses = vec![0; causes.len()];
    for lane in lanes {
        let steps = steps_back(lane);
        let candidates = Vec::from_iter(steps.iter().map(|step| {
            let explains = |cause: &usize| match causes[*cause] {
                Cause::Fault(fault) => fault_explains(history, fault, step),
                Cause::Promotion(promotion) => {
                    step.spans(*promotion.outage.start(), *promotion.outage.end())
                        && promotion.cursors.get(&subscription).is_some_and(|cursor| step.sequence > *cursor)
                }
            };
            let is_left = |cause: &usize| is_database_fault(cause) || uses[*cause] < CONCURRENCY;
            let mut candidates = Vec::from_iter((0..causes.len()).filter(is_left).filter(explains));
            // The causes that other lanes may need are taken last.
            candidates.sort_by_key(|cause| (!is_database_fault(cause), uses[*cause]));
            candidates
        }));
        let mut explained = HashMap::new();
        for (place, step) in steps.iter().enumerate() {
            if !assign(place, &candidates, &mut explained, &mut Vec::new()) {
                report.note(Violation::Repeat, || format!("s{subscription} made {step:?}"));
            }
        }
        explained.into_keys().for_each(|cause| uses[cause] += 1);
    }
    for (cause, uses) in causes.iter().zip(uses) {
        *match cause {
            Cause::Fault(Fault { kind: FaultKind::DatabaseCrash, .. }) => &mut report.steps_back.crash,
            Cause::Fault(_) => &mut report.steps_back.worker,
            Cause::Promotion(_) => &mut report.steps_back.promotion,
        } += uses;
    }
}

fn steps_back(arrivals: &[&Arrival]) -> Vec<StepBack> {
    let (mut steps, mut done_through, mut accepted_in) = (Vec::new(), 0, HashMap::<u64, usize>::new());
    for (place, arrival) in arrivals.iter().enumerate() {
        let sequence = arrival.events[0].sequence;
        if let Some(&earlier) = accepted_in.get(&sequence).filter(|_| sequence <= done_through) {
            let (at, sent_at, moved_on_at) = (arrival.at, arrivals[earlier].at, arrivals[earlier + 1].at);
            steps.push(StepBack { sequence, at, sent_at, moved_on_at, repeats_last_request: earlier + 1 == place });
        }
        done_through = sequence.saturating_sub(1);
        for event in arrival.events.iter().filter(|_| arrival.accepted_at.is_some()) {
            accepted_in.insert(event.sequence, place);
            done_through = event.sequence;
        }
    }
    steps
}

fn fault_explains(history: &History, fault: &Fault, step: &StepBack) -> bool {
    let spans_it = step.spans(fault.began, fault.ended);
    let was_unsaved = spans_it && step.repeats_last_request;
    match fault.kind {
        FaultKind::Kill | FaultKind::Loss | FaultKind::Partition => was_unsaved,
        FaultKind::Freeze => was_unsaved || comes_after_thaw(fault, step.at),
        FaultKind::Sigterm => was_unsaved && database_was_away(history, fault),
        FaultKind::DatabaseCrash => spans_it && step.moved_on_at + UNFLUSHED >= fault.began,
        // Cuts, stalls and reloads allow no duplicate. A promotion is judged as `Cause::Promotion`, by the cursors that
        // it kept.
        FaultKind::Promotion | FaultKind::LossyPromotion | FaultKind::Cut | FaultKind::Stall | FaultKind::Reload => {
            false
        }
    }
}

/// Whether a worker could not reach the database at some time during its stop.
fn database_was_away(history: &History, stop: &Fault) -> bool {
    let cuts_it_off = |fault: &Fault| match fault.kind {
        FaultKind::Stall | FaultKind::Partition => fault.worker == stop.worker,
        kind => kind == FaultKind::DatabaseCrash,
    };
    let mut outages = history.promotions.iter().map(|promotion| &promotion.outage);
    outages.any(|outage| *outage.start() <= stop.ended && stop.began <= *outage.end())
        || history.faults.iter().any(|fault| cuts_it_off(fault) && fault.overlaps(stop.began..=stop.ended))
}

/// Finds a cause for a step, if necessary by moving an earlier step to another of its candidates: an augmenting path in
/// a bipartite matching. Faults overlap, so the first cause that fits a step may be the only one for a later step.
fn assign(
    step: usize,
    candidates: &[Vec<usize>],
    explained: &mut HashMap<usize, usize>,
    tried: &mut Vec<usize>,
) -> bool {
    for &cause in &candidates[step] {
        if tried.contains(&cause) {
            continue;
        }
        tried.push(cause);
        if explained.get(&cause).copied().is_none_or(|other| assign(other, candidates, explained, tried)) {
            explained.insert(cause, step);
            return true;
        }
    }
    false
}
