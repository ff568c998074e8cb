//! Counts of the hard cases. A fault run in which one of them never happened proves too little.

use std::fmt;

#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub overlapping_faults: usize,
    pub passed_stuck_keys: usize,
    pub lost_acknowledged: usize,
    pub ids_lost_by_restores: usize,
    pub contended_commits: usize,
    pub event_erasures: usize,
    pub key_erasures: usize,
    pub withheld_by_erasure: usize,
    pub resent_singly: usize,
    pub resent_in_bulk: usize,
    pub requests_in_changed_order: usize,
    pub removed_events: usize,
}

impl Coverage {
    pub fn counts(&self) -> [(usize, &'static str); 12] {
        [
            (self.overlapping_faults, "faults overlapped another"),
            (self.passed_stuck_keys, "deliveries passed a stuck key"),
            (self.lost_acknowledged, "acknowledged events were lost by promotions"),
            (self.ids_lost_by_restores, "ids were lost by restores"),
            (self.contended_commits, "transactions committed a row's change before one that had published earlier"),
            (self.event_erasures, "erasures of an event returned"),
            (self.key_erasures, "erasures of a key returned"),
            (self.withheld_by_erasure, "deliveries were prevented by an erasure"),
            (self.resent_singly, "events were resent singly"),
            (self.resent_in_bulk, "events were resent in bulk"),
            (self.requests_in_changed_order, "requests were checked against a changed order"),
            (self.removed_events, "events were removed by retention"),
        ]
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.counts().iter().try_for_each(|(count, what)| writeln!(f, "{count:>9} {what}"))
    }
}
