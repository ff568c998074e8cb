//! What a database held, and what was lost when an older state of it took its place.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

/// For each pair of a repository and a row, the publishes of the transactions that wrote it, in commit order.
pub type RowCommits = BTreeMap<(usize, usize), Vec<usize>>;

/// What one database server held. Events are identified by the numbers of their publishes.
#[derive(Clone, Default)]
pub struct DatabaseContents {
    /// Every event that was given a sequence, even if it has been erased or removed since.
    pub sequences: HashMap<usize, u64>,
    pub inbox: HashSet<usize>,
    pub erased: HashSet<usize>,
    /// The events that retention has removed.
    pub removed: HashSet<usize>,
    /// The cursor of each subscription.
    pub cursors: HashMap<usize, u64>,
    pub row_commits: RowCommits,
    /// The publish that each row names as its state, by repository and row.
    pub row_states: BTreeMap<(usize, usize), usize>,
}

impl DatabaseContents {
    fn holds(&self, publish: usize) -> bool {
        self.sequences.contains_key(&publish) || self.inbox.contains(&publish)
    }
}

/// The promotion of a replica or a restore of older files, and exactly what it lost.
#[derive(Clone, Debug)]
pub struct Promotion {
    /// From the end of the old primary until clients could reach the new one.
    pub outage: RangeInclusive<Duration>,
    pub is_restore: bool,
    /// The publishes that only the old primary held.
    pub lost_commits: HashSet<usize>,
    /// The sequences that only the old primary had given, by publish.
    pub lost_sequences: HashMap<usize, u64>,
    /// The events that only the old primary had erased.
    pub lost_erasures: HashSet<usize>,
    /// The events that only the old primary had removed.
    pub lost_removals: HashSet<usize>,
    /// The old primary's commit order of the events in `lost_sequences`.
    pub lost_row_commits: RowCommits,
    /// The cursors that the new primary started with.
    pub cursors: HashMap<usize, u64>,
}

impl Promotion {
    /// Compares the old primary with the new one. Both must have been read while no client could reach them.
    pub fn between(old: DatabaseContents, new: DatabaseContents, outage: RangeInclusive<Duration>) -> Self {
        let held = old.sequences.keys().chain(&old.inbox).copied();
        let lost_commits = held.filter(|publish| !new.holds(*publish)).collect();
        let mut lost_sequences = old.sequences;
        lost_sequences.retain(|publish, _| !new.sequences.contains_key(publish));
        let mut lost_row_commits = old.row_commits;
        for commits in lost_row_commits.values_mut() {
            commits.retain(|publish| lost_sequences.contains_key(publish));
        }
        Self {
            outage,
            is_restore: false,
            lost_commits,
            lost_sequences,
            lost_erasures: &old.erased - &new.erased,
            lost_removals: &old.removed - &new.removed,
            lost_row_commits,
            cursors: new.cursors,
        }
    }
}
