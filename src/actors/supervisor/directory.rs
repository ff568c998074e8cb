//! Who runs which subscription, as this worker last read it. Subscriptions that are alike are kept together, so that
//! a change costs the same however many there are.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::model::names::{Repository, SubscriptionId};
use crate::model::sharing::WorkerId;
use crate::store::SubscriptionKey;
use crate::store::changes::{Changes, Entry};

/// All that the sharing of a subscription depends on.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Class {
    pub owner: Option<WorkerId>,
    /// None for those that the API made.
    pub declared_by: Option<Vec<WorkerId>>,
    pub is_detached: bool,
    pub awaits_file: bool,
}

pub struct Listing {
    pub id: SubscriptionId,
    pub repository: Repository,
    pub stamp: i64,
    pub class: Class,
}

#[derive(Default)]
pub struct Directory {
    /// It has every change up to this count. `None` before the first reading.
    pub through: Option<i64>,
    listings: HashMap<SubscriptionKey, Box<Listing>>,
    classes: BTreeMap<Class, BTreeSet<SubscriptionKey>>,
}

impl Directory {
    pub fn get(&self, key: SubscriptionKey) -> Option<&Listing> {
        self.listings.get(&key).map(Box::as_ref)
    }

    pub fn classes(&self) -> &BTreeMap<Class, BTreeSet<SubscriptionKey>> {
        &self.classes
    }

    pub fn count_of(&self, worker: WorkerId) -> usize {
        self.classes.iter().filter(|(class, _)| class.owner == Some(worker)).map(|(_, keys)| keys.len()).sum()
    }

    /// Returns the keys of those that may have changed.
    pub fn take_in(&mut self, Changes { through, is_whole, entries }: Changes) -> Vec<SubscriptionKey> {
        let mut changed = if is_whole { std::mem::take(self).listings.into_keys().collect() } else { Vec::new() };
        self.through = Some(through);
        for (key, entry) in entries {
            changed.push(key);
            self.remove(key);
            entry.into_iter().for_each(|entry| self.insert(entry));
        }
        changed
    }

    fn remove(&mut self, key: SubscriptionKey) {
        let Some(Listing { class, .. }) = self.listings.remove(&key).map(|listing| *listing) else { return };
        if self.classes.get_mut(&class).is_some_and(|keys| keys.remove(&key) && keys.is_empty()) {
            self.classes.remove(&class);
        }
    }

    fn insert(&mut self, Entry { key, id, repository, owner, stamp, declared_by, detached_at, awaits_file }: Entry) {
        let class = Class { owner, declared_by, is_detached: detached_at.is_some(), awaits_file };
        self.classes.entry(class.clone()).or_default().insert(key);
        self.listings.insert(key, Box::new(Listing { id, repository, stamp, class }));
    }
}
