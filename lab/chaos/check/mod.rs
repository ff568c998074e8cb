//! Judges a history by the promises in docs/guarantees.md. It knows nothing of how a worker works.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::time::Duration;

use super::history::{Arrival, Fate, Fault, History, Kind, SUBSCRIPTIONS, is_picky, repository_of};

/// A request that was on its way when its worker ended may be read this much later.
const IN_TRANSIT: Duration = Duration::from_millis(500);
/// PostgreSQL writes out a commit that did not wait for the disk within 600 ms; this allows for load.
const UNFLUSHED: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Broken {
    Lost,
    /// Never published, rolled back, unwanted or wrongly signed.
    Invented,
    /// An id with two bodies, or an event with two ids.
    Identity,
    Order,
    Repeat,
    TooLittleTraffic,
}

#[derive(Default)]
pub struct Report {
    /// How often each promise was broken, and the first time.
    pub violations: BTreeMap<Broken, (usize, String)>,
    acknowledged: [usize; 2],
    rolled_back: usize,
    unknown: usize,
    deliveries: usize,
    /// By a worker's end, and by the database's.
    steps_back: [usize; 2],
}

impl Report {
    fn note(&mut self, broken: Broken, what: impl FnOnce() -> String) {
        self.violations.entry(broken).or_insert_with(|| (0, what())).0 += 1;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            acknowledged: [http, sql], rolled_back, unknown, deliveries, steps_back: [worker, database], ..
        } = self;
        writeln!(
            f,
            "Events: {http} acknowledged over HTTP, {sql} committed in SQL, {rolled_back} rolled back, {unknown} with no answer"
        )?;
        write!(
            f,
            "Deliveries: {deliveries}; {worker} repeated requests after a worker's fault, {database} steps back after the database's"
        )?;
        self.violations
            .iter()
            .try_for_each(|(broken, (count, first))| write!(f, "\n{broken:?}, {count} times. First: {first}"))
    }
}

pub fn check(history: &History, least_deliveries: usize) -> Report {
    let mut report = Report::default();
    for publish in &history.publishes {
        *match publish.fate {
            Fate::Acknowledged(_) => &mut report.acknowledged[usize::from(publish.by_sql)],
            Fate::RolledBack => &mut report.rolled_back,
            Fate::Unknown => &mut report.unknown,
        } += 1;
    }
    (0..history.unreadable)
        .for_each(|_| report.note(Broken::Invented, || "a request had a wrong signature or body".into()));
    let sequences = check_identity(history, &mut report);
    check_publishing_order(history, &sequences, &mut report);
    for subscription in 0..SUBSCRIPTIONS {
        let arrivals = Vec::from_iter(history.arrivals.iter().filter(|arrival| arrival.subscription == subscription));
        check_content(history, &sequences, subscription, &arrivals, &mut report);
        check_first_arrivals(&arrivals, &mut report);
        check_repeats(history, subscription, &arrivals, &mut report);
    }
    if report.deliveries < least_deliveries || report.acknowledged.contains(&0) || report.rolled_back == 0 {
        report.note(Broken::TooLittleTraffic, || {
            format!("{least_deliveries} deliveries and every way of publishing are needed")
        });
    }
    report
}

/// Returns the sequence of each publish that arrived anywhere.
fn check_identity(history: &History, report: &mut Report) -> HashMap<usize, u64> {
    let (mut sequences, mut publishes, mut digests) = (HashMap::new(), HashMap::new(), HashMap::new());
    for Arrival { subscription, events, .. } in &history.arrivals {
        for event in events {
            if *sequences.entry(event.publish).or_insert(event.sequence) != event.sequence
                || *publishes.entry((repository_of(*subscription), event.sequence)).or_insert(event.publish)
                    != event.publish
                || *digests.entry((subscription, event.sequence)).or_insert(event.digest) != event.digest
            {
                report.note(Broken::Identity, || format!("s{subscription} got {event:?}"));
            }
        }
    }
    sequences
}

/// What was acknowledged before another publish began has the lower sequence.
fn check_publishing_order(history: &History, sequences: &HashMap<usize, u64>, report: &mut Report) {
    let mut placed = Vec::from_iter(
        sequences.iter().filter_map(|(number, sequence)| Some((history.publishes.get(*number)?, *sequence))),
    );
    placed.sort_by_key(|(_, sequence)| *sequence);
    let mut last_begun = HashMap::new();
    for (publish, sequence) in placed {
        let latest = last_begun.entry(publish.repository).or_insert(Duration::ZERO);
        if matches!(publish.fate, Fate::Acknowledged(at) if at < *latest) {
            report.note(Broken::Order, || {
                format!("{publish:?} got sequence {sequence}, behind one that began at {latest:?}")
            });
        }
        *latest = publish.began.max(*latest);
    }
}

fn check_content(
    history: &History,
    sequences: &HashMap<usize, u64>,
    subscription: usize,
    arrivals: &[&Arrival],
    report: &mut Report,
) {
    let is_wanted = |number: usize| {
        let publish = history.publishes.get(number)?;
        (publish.repository == repository_of(subscription) && !(publish.is_rare && is_picky(subscription)))
            .then_some(publish.fate)
    };
    let mut accepted = HashSet::new();
    for (arrival, event) in arrivals.iter().flat_map(|arrival| arrival.events.iter().map(move |event| (arrival, event)))
    {
        if is_wanted(event.publish).is_none_or(|fate| fate == Fate::RolledBack) {
            report.note(Broken::Invented, || format!("s{subscription} got {event:?}"));
        }
        accepted.extend(arrival.accepted_at.map(|_| event.publish));
    }
    report.deliveries += accepted.len();
    for number in (0..history.publishes.len()).filter(|number| !accepted.contains(number)) {
        // One whose answer never came is known to be there once it has arrived anywhere.
        let is_due =
            |fate| matches!(fate, Fate::Acknowledged(_)) || (fate == Fate::Unknown && sequences.contains_key(&number));
        if is_wanted(number).is_some_and(is_due) {
            report.note(Broken::Lost, || format!("s{subscription} never took {:?}", history.publishes[number]));
        }
    }
}

/// Events first come in the order of their sequences, each after a 2xx for all before its request.
fn check_first_arrivals(arrivals: &[&Arrival], report: &mut Report) {
    // When each was first accepted, for as long as that may be later than a next request.
    let (mut seen, mut highest, mut open) = (HashSet::new(), 0, BTreeMap::<u64, Duration>::new());
    for arrival in arrivals {
        open.retain(|_, accepted_at| *accepted_at > arrival.at);
        let overtakes = open.keys().next().is_some_and(|waiting| *waiting < arrival.events[0].sequence);
        for event in &arrival.events {
            if seen.insert(event.sequence) {
                if event.sequence < highest || overtakes {
                    report.note(Broken::Order, || {
                        format!("{arrival:?} came after {highest}, with {open:?} not yet accepted")
                    });
                }
                highest = highest.max(event.sequence);
                open.insert(event.sequence, Duration::MAX);
            }
            open.entry(event.sequence).and_modify(|at| *at = arrival.accepted_at.unwrap_or(Duration::MAX).min(*at));
        }
    }
}

/// A request that goes back to an event that was accepted.
struct StepBack {
    at: Duration,
    /// When that event was last sent, and when the request after that came.
    sent_at: Duration,
    moved_on_at: Duration,
    repeats_last_request: bool,
}

fn excuses(fault: &Fault, step: &StepBack) -> bool {
    let spans_it = step.sent_at <= fault.ended + IN_TRANSIT && step.at >= fault.began;
    match fault.kind {
        Kind::Kill | Kind::Loss | Kind::Partition => spans_it && step.repeats_last_request,
        Kind::Freeze => {
            (spans_it && step.repeats_last_request) || (fault.ended..fault.ended + IN_TRANSIT).contains(&step.at)
        }
        Kind::DatabaseCrash => spans_it && step.moved_on_at + UNFLUSHED >= fault.began,
        Kind::Sigterm | Kind::Cut | Kind::Stall | Kind::Reload => false,
    }
}

/// Each step back needs a fault of its own, that hit this subscription just then.
fn check_repeats(history: &History, subscription: usize, arrivals: &[&Arrival], report: &mut Report) {
    let mut faults = Vec::from_iter(history.faults.iter().filter(|fault| fault.subscriptions.contains(&subscription)));
    faults.sort_by_key(|fault| fault.kind == Kind::DatabaseCrash);
    let (mut done_through, mut accepted_in) = (0, HashMap::<u64, usize>::new());
    for (place, arrival) in arrivals.iter().enumerate() {
        let first = arrival.events[0].sequence;
        if let Some(&earlier) = accepted_in.get(&first).filter(|_| first <= done_through) {
            let (sent_at, moved_on_at) = (arrivals[earlier].at, arrivals[earlier + 1].at);
            let step = StepBack { at: arrival.at, sent_at, moved_on_at, repeats_last_request: earlier + 1 == place };
            match faults.iter().position(|fault| excuses(fault, &step)) {
                Some(found) => report.steps_back[usize::from(faults.remove(found).kind == Kind::DatabaseCrash)] += 1,
                None => report.note(Broken::Repeat, || {
                    format!("{arrival:?}, which was sent at {sent_at:?}; done through {done_through}")
                }),
            }
        }
        done_through = first.saturating_sub(1);
        for event in arrival.events.iter().filter(|_| arrival.accepted_at.is_some()) {
            accepted_in.insert(event.sequence, place);
            done_through = event.sequence;
        }
    }
}
