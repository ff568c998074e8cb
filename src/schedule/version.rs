//! How an owner finds out that what it knows is out of date. Four numbers do that, each for one question.
//!
//! | Number | Question | Raised by | If it is not the known one, the owner |
//! |---|---|---|---|
//! | [`Version::epoch`] | Has another worker had the subscription? | a claim or release of its lease | starts over from the stored state |
//! | [`Version::revision`] | Has an operator done something? | each [`OperatorChange`] | applies the changes since |
//! | [`Version::writes`] | Does the database have all of my saves? | each save | saves again what it knows |
//! | `change_count` | Could this page be newer than my last load? | any change to any subscription or lease | loads before it sends from the page |
//!
//! The first three belong to one subscription, and a save takes effect only if all three are still the stored ones.
//!
//! `change_count` belongs to the whole database, so it can also date the pages of events that subscriptions share.
//! `last_erasure` is such a date: the `change_count` of the feed's last erasure. A page that was read earlier is ignored.
//!
//! Requests in flight need no number. Whatever affects them is noted on each one, in [`super::slots::Meanwhile`].
//!
//! [`OperatorChange`]: super::OperatorChange

/// Identifies one state of a subscription's stored progress, for optimistic locking.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Version {
    pub epoch: i64,
    pub revision: i64,
    /// Each save adds [`super::Save::writes`] to it.
    pub writes: i64,
}

impl Version {
    /// Whether nothing but an owner's own saves and operators' changes can have led from `earlier` to this version.
    /// `writes` may go back, since a save does not wait for the disk. An operator's change does.
    pub fn continues(self, earlier: Self) -> bool {
        self.epoch == earlier.epoch && self.revision >= earlier.revision
    }
}
