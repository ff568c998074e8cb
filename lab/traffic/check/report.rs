//! The figures of a history, and the promises that it broke.

use std::collections::BTreeMap;
use std::fmt;

use super::coverage::Coverage;
use crate::traffic::history::{Fault, History, Outcome};

/// How many violations of each kind the report describes.
const EXAMPLES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    Lost,
    /// An event arrived that was never published, was rolled back, does not match the subscription, or is wrongly
    /// signed.
    Invented,
    /// An id had two events or two bodies, or an event had too many ids.
    Identity,
    Order,
    /// The events of transactions that wrote one row were not in the order of their commits.
    CommitOrder,
    /// The last event that a receiver accepted for a row was not the row's state.
    RowState,
    /// A request with erased content started after the erasure had returned.
    ErasedContent,
    Repeat,
    TooLittleTraffic,
    TooMildFaults,
}

/// How many steps back each cause explains.
#[derive(Default)]
pub(super) struct StepsBack {
    pub worker: usize,
    pub crash: usize,
    pub promotion: usize,
}

#[derive(Default)]
pub struct Report {
    /// How often each promise was broken, and descriptions of the first few times.
    pub violations: BTreeMap<Violation, (usize, Vec<String>)>,
    pub seen: Coverage,
    /// The number of events that were acknowledged over HTTP, and in SQL.
    pub(super) acknowledged: [usize; 2],
    rolled_back: usize,
    unknown: usize,
    pub(super) deliveries: usize,
    pub(super) steps_back: StepsBack,
    promotions: usize,
    /// SQL events of which a promotion lost only the sequence.
    pub(super) resequenced: usize,
}

impl Report {
    pub(super) fn counting(history: &History) -> Self {
        let overlapping = |(place, fault): &(usize, &Fault)| {
            let mut others = history.faults.iter().enumerate().filter(|(other, _)| other != place);
            others.any(|(_, other)| other.overlaps(fault.began..=fault.healed))
        };
        let mut report =
            Self { deliveries: history.deliveries(), promotions: history.promotions.len(), ..Self::default() };
        report.seen.overlapping_faults = history.faults.iter().enumerate().filter(overlapping).count();
        for publish in &history.publishes {
            *match publish.outcome {
                Outcome::Acknowledged(_) => &mut report.acknowledged[usize::from(publish.by_sql)],
                Outcome::RolledBack => &mut report.rolled_back,
                Outcome::Unknown => &mut report.unknown,
            } += 1;
        }
        report
    }

    pub(super) fn note(&mut self, violation: Violation, what: impl FnOnce() -> String) {
        let (count, examples) = self.violations.entry(violation).or_default();
        *count += 1;
        if examples.len() < EXAMPLES {
            examples.push(what());
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { acknowledged: [http, sql], rolled_back, unknown, deliveries, .. } = self;
        let Self { promotions, resequenced, .. } = self;
        let StepsBack { worker, crash, promotion } = self.steps_back;
        writeln!(
            f,
            "Events: {http} acknowledged over HTTP, {sql} committed in SQL, {rolled_back} rolled back, {unknown} with no answer"
        )?;
        write!(f, "Deliveries: {deliveries}; {worker} repeated requests after a worker's fault")?;
        if crash + promotions > 0 {
            writeln!(f, ", {crash} steps back after a database crash, {promotion} after a promotion")?;
            write!(
                f,
                "Promotions and restores: {promotions}, which lost the sequencing alone of {resequenced} events"
            )?;
        }
        for (violation, (count, examples)) in &self.violations {
            write!(f, "\n{violation:?}, {count} times. The first:\n  - {}", examples.join("\n  - "))?;
        }
        Ok(())
    }
}
