//! This worker's copy of who owns which subscription. Subscriptions are grouped into classes, so that the cost of
//! planning does not grow with their number.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::names::{Repository, SubscriptionId};
use crate::store::SubscriptionKey;
use crate::store::cluster::changes::{Entry, SubscriptionChanges};

/// The properties that decide which worker may run a subscription.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaseClass {
    pub owner: Option<WorkerId>,
    /// The workers whose file declares it. `None` for a subscription that was created through the API.
    pub declared_by: Option<Vec<WorkerId>>,
    pub is_detached: bool,
    pub awaits_file: bool,
}

pub struct IndexEntry {
    pub id: SubscriptionId,
    pub repository: Repository,
    pub row_version: i64,
    pub class: LeaseClass,
}

#[derive(Default)]
pub struct OwnerIndex {
    /// The index includes every change up to this change count. `None` makes the next survey read all subscriptions.
    pub through: Option<i64>,
    entries: HashMap<SubscriptionKey, Box<IndexEntry>>,
    classes: BTreeMap<LeaseClass, BTreeSet<SubscriptionKey>>,
}

impl OwnerIndex {
    pub fn get(&self, key: SubscriptionKey) -> Option<&IndexEntry> {
        self.entries.get(&key).map(Box::as_ref)
    }

    pub fn classes(&self) -> &BTreeMap<LeaseClass, BTreeSet<SubscriptionKey>> {
        &self.classes
    }

    pub fn count_of(&self, worker: WorkerId) -> usize {
        self.classes.iter().filter(|(class, _)| class.owner == Some(worker)).map(|(_, keys)| keys.len()).sum()
    }

    /// Applies changes from the database, and returns the keys of the subscriptions that may have changed.
    pub fn apply(
        &mut self,
        SubscriptionChanges { through, is_whole, entries }: SubscriptionChanges,
    ) -> Vec<SubscriptionKey> {
        let mut changed = Vec::new();
        if is_whole {
            changed.extend(self.entries.keys());
            *self = Self::default();
        }
        self.through = Some(through);
        for (key, entry) in entries {
            changed.push(key);
            self.remove(key);
            if let Some(entry) = entry {
                self.insert(entry);
            }
        }
        changed
    }

    fn remove(&mut self, key: SubscriptionKey) {
        let Some(entry) = self.entries.remove(&key) else { return };
        let Some(keys) = self.classes.get_mut(&entry.class) else { return };
        keys.remove(&key);
        if keys.is_empty() {
            self.classes.remove(&entry.class);
        }
    }

    fn insert(
        &mut self,
        Entry { key, id, repository, owner, row_version, declared_by, detached_at, awaits_file }: Entry,
    ) {
        let class = LeaseClass { owner, declared_by, is_detached: detached_at.is_some(), awaits_file };
        self.classes.entry(class.clone()).or_default().insert(key);
        self.entries.insert(key, Box::new(IndexEntry { id, repository, row_version, class }));
    }
}
