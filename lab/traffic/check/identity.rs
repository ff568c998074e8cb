//! Checks that a delivery id always means the same event and body, and that an event has only one id, apart from ids
//! that a promotion lost.

use std::collections::{BTreeMap, HashMap};

use super::{Report, Violation};
use crate::traffic::history::{Arrival, History, Outcome, Publish, repository_of};

/// The sequences that one publish was given, and what promotions lost of it.
#[derive(Clone, Default)]
pub struct PublishIds {
    /// Its sequence in the history that survived, if an answer or an arrival has shown one.
    pub surviving: Option<u64>,
    /// The sequences that promotions lost, each with the number of that promotion.
    pub lost: BTreeMap<u64, usize>,
    /// How many promotions lost a commit of it.
    pub lost_commits: usize,
}

impl PublishIds {
    fn lost_its_acknowledged_commit(&self, publish: &Publish) -> bool {
        // A publisher that sent it again may have been answered by the new primary.
        let answered_by_old_primary = publish.receipt.is_none_or(|sequence| self.lost.contains_key(&sequence));
        matches!(publish.outcome, Outcome::Acknowledged(_)) && self.lost_commits > 0 && answered_by_old_primary
    }

    /// Whether every matching subscription must accept it.
    pub fn is_due(&self, publish: &Publish) -> bool {
        let was_acknowledged = matches!(publish.outcome, Outcome::Acknowledged(_));
        // A publish that was never answered is known to be committed if it has had a sequence.
        self.surviving.is_some() || (self.lost_commits == 0 && (was_acknowledged || !self.lost.is_empty()))
    }
}

/// Returns what became of each publish, by its number.
pub fn check(history: &History, report: &mut Report) -> Vec<PublishIds> {
    let mut all = vec![PublishIds::default(); history.publishes.len()];
    // Every pair of a publish and a sequence that it was seen with.
    let mut sightings = Vec::new();
    for (number, promotion) in history.promotions.iter().enumerate() {
        report.seen.ids_lost_by_restores += if promotion.is_restore { promotion.lost_sequences.len() } else { 0 };
        promotion.lost_commits.iter().for_each(|publish| all[*publish].lost_commits += 1);
        for (&publish, &sequence) in &promotion.lost_sequences {
            all[publish].lost.insert(sequence, number);
            sightings.push((publish, sequence));
            report.resequenced += usize::from(!promotion.lost_commits.contains(&publish));
        }
    }
    let receipts =
        history.publishes.iter().enumerate().filter_map(|(number, publish)| Some((number, publish.receipt?)));
    sightings.extend(receipts);
    sightings.extend(history.end.sequences.iter().map(|(publish, sequence)| (*publish, *sequence)));

    let mut digests = HashMap::new();
    for Arrival { subscription, events, .. } in &history.arrivals {
        for event in events {
            if *digests.entry((subscription, event.sequence)).or_insert(event.digest) != event.digest {
                report.note(Violation::Identity, || format!("s{subscription} got {event:?} with a second body"));
            }
            // An event that was never published, or belongs to another repository, is reported by `content::check`.
            let publish = history.publishes.get(event.publish);
            if publish.is_some_and(|publish| publish.repository == repository_of(*subscription)) {
                sightings.push((event.publish, event.sequence));
            }
        }
    }

    let mut owners = HashMap::new();
    for (number, sequence) in sightings {
        let (ids, repository) = (&mut all[number], history.publishes[number].repository);
        let owner = *owners.entry((repository, sequence)).or_insert(number);
        if owner != number {
            report.note(Violation::Identity, || {
                format!("r{repository}:{sequence} meant the events {owner} and {number}")
            });
        } else if !ids.lost.contains_key(&sequence) && *ids.surviving.get_or_insert(sequence) != sequence {
            report.note(Violation::Identity, || format!("event {number} was {sequence} and {:?}", ids.surviving));
        }
    }

    for (ids, publish) in all.iter().zip(&history.publishes) {
        // Over HTTP the sequence is a part of the commit, so it cannot be lost alone.
        let spent = if publish.by_sql { ids.lost_commits } else { ids.lost.len().max(ids.lost_commits) };
        if spent + usize::from(ids.surviving.is_some()) > publish.requests {
            report.note(Violation::Identity, || format!("{publish:?} was lost, and came back as {:?}", ids.surviving));
        }
    }
    for promotion in history.promotions.iter().filter(|promotion| !promotion.is_restore) {
        let was_acknowledged =
            |number: &&usize| all[**number].lost_its_acknowledged_commit(&history.publishes[**number]);
        report.seen.lost_acknowledged += promotion.lost_commits.iter().filter(was_acknowledged).count();
    }
    all
}
