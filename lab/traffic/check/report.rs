//! The figures of a history, and the promises that it broke.

use std::collections::BTreeMap;
use std::fmt;

use crate::traffic::history::{Fault, History, Outcome};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Violation {
    Lost,
    /// An event arrived that was never published, was rolled back, does not match the subscription, or is wrongly
    /// signed.
    Invented,
    /// An id had two events or two bodies, or an event had too many ids.
    Identity,
    Order,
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
    /// How often each promise was broken, and a description of the first time.
    pub violations: BTreeMap<Violation, (usize, String)>,
    pub overlapping_faults: usize,
    /// The number of events that were acknowledged over HTTP, and in SQL.
    pub(super) acknowledged: [usize; 2],
    rolled_back: usize,
    unknown: usize,
    pub(super) deliveries: usize,
    pub(super) steps_back: StepsBack,
    promotions: usize,
    /// Events whose acknowledged commit a promotion lost.
    pub(super) lost_acknowledged: usize,
    /// SQL events of which a promotion lost only the sequence.
    pub(super) resequenced: usize,
    /// Deliveries that went past an event of another key that was stuck.
    pub(super) passed_stuck_keys: usize,
}

impl Report {
    pub(super) fn counting(history: &History) -> Self {
        let overlapping = |(place, fault): &(usize, &Fault)| {
            let mut others = history.faults.iter().enumerate().filter(|(other, _)| other != place);
            others.any(|(_, other)| other.overlaps(fault.began..=fault.healed))
        };
        let mut report = Self {
            overlapping_faults: history.faults.iter().enumerate().filter(overlapping).count(),
            deliveries: history.deliveries(),
            promotions: history.promotions.len(),
            ..Self::default()
        };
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
        self.violations.entry(violation).or_insert_with(|| (0, what())).0 += 1;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { acknowledged: [http, sql], rolled_back, unknown, deliveries, .. } = self;
        let Self { promotions, lost_acknowledged, resequenced, .. } = self;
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
                "Promotions: {promotions}, which lost {lost_acknowledged} acknowledged events, and the sequencing alone of {resequenced}"
            )?;
        }
        if self.passed_stuck_keys > 0 {
            write!(f, "\nDeliveries that passed a stuck key: {}", self.passed_stuck_keys)?;
        }
        self.violations
            .iter()
            .try_for_each(|(violation, (count, first))| write!(f, "\n{violation:?}, {count} times. First: {first}"))
    }
}
