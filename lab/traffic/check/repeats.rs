//! Checks that every duplicate has a cause. A step back is a request that returns to an event that was already
//! accepted. Each needs a fault or a promotion that hit its subscription at that time. One cause explains at most one
//! step in each lane, and a worker's fault explains no more steps in total than there can be requests in flight.
//! An erasure explains one repeat of the rest of a batch, whose request it may have cancelled.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::Duration;

use super::erasures::Erasures;
use super::{IN_TRANSIT, Report, Violation, comes_after_thaw};
use crate::traffic::history::{Arrival, CONCURRENCY, Fault, FaultKind, History};
use crate::traffic::losses::Promotion;

/// PostgreSQL flushes an asynchronous commit within 600 ms. This is longer, to allow for load.
const UNFLUSHED: Duration = Duration::from_secs(2);
/// How many earlier requests the report shows with a step back.
const REQUESTS_SHOWN: usize = 6;

/// A request that goes back to an event that was accepted.
#[derive(Debug)]
pub struct StepBack {
    pub sequence: u64,
    pub at: Duration,
    /// When that event was last sent.
    pub sent_at: Duration,
    /// When the next request after that one arrived.
    pub moved_on_at: Duration,
    pub repeats_last_request: bool,
}

impl StepBack {
    /// Whether the event was first sent before this period ended, and sent again after it began.
    fn spans(&self, began: Duration, ended: Duration) -> bool {
        self.sent_at <= ended + IN_TRANSIT && self.at >= began
    }
}

#[derive(Clone, Copy)]
pub enum Cause<'a> {
    Fault(&'a Fault),
    Promotion(&'a Promotion),
}

impl<'a> Cause<'a> {
    pub fn all(history: &'a History, subscription: usize) -> Vec<Self> {
        let faults = history.faults.iter().filter(|fault| fault.subscriptions.contains(&subscription));
        faults.map(Cause::Fault).chain(history.promotions.iter().map(Cause::Promotion)).collect()
    }

    pub fn hits_the_database(self) -> bool {
        !matches!(self, Cause::Fault(Fault { worker: Some(_), .. }))
    }

    /// Whether this came at the right time for the step, and is of a kind that allows it.
    pub fn may_repeat(self, history: &History, subscription: usize, step: &StepBack) -> bool {
        let was_dropped = |began| {
            step.repeats_last_request
                && rejoined_at(history, subscription, began).is_some_and(|at| step.spans(began, at))
        };
        match self {
            Cause::Fault(fault) => {
                fault_explains(history, fault, step)
                    || (fault.kind == FaultKind::DatabaseCrash && was_dropped(fault.began))
            }
            Cause::Promotion(Promotion { outage, .. }) => {
                step.spans(*outage.start(), *outage.end()) || was_dropped(*outage.start())
            }
        }
    }

    fn explains(self, history: &History, subscription: usize, step: &StepBack) -> bool {
        let was_not_kept = match self {
            Cause::Fault(_) => true,
            Cause::Promotion(promotion) => promotion.cursors.get(&subscription).is_some_and(|it| step.sequence > *it),
        };
        was_not_kept && self.may_repeat(history, subscription, step)
    }
}

/// When the subscription's worker noticed that the outage which began at this time made the sequences jump. Until then
/// it may go on sending, and then it drops what is unsaved.
fn rejoined_at(history: &History, subscription: usize, began: Duration) -> Option<Duration> {
    let crashes = history.faults.iter().filter(|fault| fault.kind == FaultKind::DatabaseCrash).map(|fault| fault.began);
    let outages = crashes.chain(history.promotions.iter().map(|promotion| *promotion.outage.start()));
    let next_outage = outages.filter(|other| *other > began).min().unwrap_or(Duration::MAX);
    let rejoins = history.rejoins.iter().filter(|rejoin| rejoin.subscriptions.contains(&subscription));
    rejoins.map(|rejoin| rejoin.at).filter(|at| (began..next_outage).contains(at)).min()
}

pub fn check(
    history: &History,
    erasures: &Erasures,
    subscription: usize,
    lanes: &[Vec<&Arrival>],
    report: &mut Report,
) {
    let causes = Cause::all(history, subscription);
    let is_database_fault = |cause: &usize| causes[*cause].hits_the_database();
    let mut uses = vec![0; causes.len()];
    for lane in lanes {
        let steps = steps_back(lane, erasures);
        let candidates = Vec::from_iter(steps.iter().map(|step| {
            let explains = |cause: &usize| causes[*cause].explains(history, subscription, step);
            let is_left = |cause: &usize| is_database_fault(cause) || uses[*cause] < CONCURRENCY;
            let mut candidates = Vec::from_iter((0..causes.len()).filter(is_left).filter(explains));
            // The causes that other lanes may need are taken last.
            candidates.sort_by_key(|cause| (!is_database_fault(cause), uses[*cause]));
            candidates
        }));
        let mut explained = HashMap::new();
        for (place, step) in steps.iter().enumerate() {
            if !assign(place, &candidates, &mut explained, &mut Vec::new()) {
                report.note(Violation::Repeat, || {
                    let this = lane.partition_point(|it| it.at < step.at);
                    let latest =
                        lane[this.saturating_sub(REQUESTS_SHOWN)..=this].iter().map(|it| format!("\n      {it}"));
                    let count = candidates[place].len();
                    format!(
                        "{step:?}, whose {count} possible causes are used up. Its lane:{}",
                        String::from_iter(latest)
                    )
                });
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

fn steps_back(arrivals: &[&Arrival], erasures: &Erasures) -> Vec<StepBack> {
    let (mut steps, mut done_through, mut accepted_in) = (Vec::new(), 0, HashMap::<u64, usize>::new());
    for (place, arrival) in arrivals.iter().enumerate() {
        let sequence = arrival.events[0].sequence;
        if let Some(&earlier) = accepted_in.get(&sequence).filter(|_| sequence <= done_through) {
            let (at, sent_at, moved_on_at) = (arrival.at, arrivals[earlier].at, arrivals[earlier + 1].at);
            let repeats_last_request = earlier + 1 == place;
            if !(repeats_last_request && drops_erased_event(arrivals[earlier], arrival, erasures)) {
                steps.push(StepBack { sequence, at, sent_at, moved_on_at, repeats_last_request });
            }
        }
        done_through = sequence.saturating_sub(1);
        for event in arrival.events.iter().filter(|_| arrival.accepted_at.is_some()) {
            accepted_in.insert(event.sequence, place);
            done_through = event.sequence;
        }
    }
    steps
}

/// Whether `next` lacks an event of `earlier` that has been erased.
fn drops_erased_event(earlier: &Arrival, next: &Arrival, erasures: &Erasures) -> bool {
    let mut dropped = earlier.events.iter().filter(|event| next.events.iter().all(|it| it.sequence != event.sequence));
    dropped.any(|event| erasures.may_have_hit(event.publish, next.at))
}

fn fault_explains(history: &History, fault: &Fault, step: &StepBack) -> bool {
    let spans_it = step.spans(fault.began, fault.ended);
    let was_unsaved = spans_it && step.repeats_last_request;
    match fault.kind {
        FaultKind::Kill | FaultKind::Loss | FaultKind::Partition => was_unsaved,
        FaultKind::Freeze => was_unsaved || comes_after_thaw(fault, step.at),
        FaultKind::Sigterm => was_unsaved && database_was_away(history, fault),
        FaultKind::DatabaseCrash => spans_it && step.moved_on_at + UNFLUSHED >= fault.began,
        // Cuts, stalls and reloads allow no duplicate. A promotion or a restore is judged as `Cause::Promotion`, by the
        // cursors that it kept.
        FaultKind::Cut | FaultKind::Stall | FaultKind::Reload => false,
        FaultKind::Promotion | FaultKind::LossyPromotion | FaultKind::SnapshotRestore | FaultKind::ColdRestore => false,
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
pub fn assign<C: Copy + Eq + Hash>(
    step: usize,
    candidates: &[Vec<C>],
    explained: &mut HashMap<C, usize>,
    tried: &mut Vec<C>,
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
