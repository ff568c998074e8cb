//! Draws faults from a seed, and groups them into rounds whose faults overlap in time.

use std::collections::VecDeque;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::traffic::WORKERS;
use crate::traffic::history::FaultKind;

/// Longer than a worker's lease on its subscriptions.
pub const PAST_THE_LEASE: Duration = Duration::from_secs(17);
/// Longer than the timeout of a worker's statements.
pub const PAST_A_STATEMENT: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug)]
pub struct PlannedFault {
    pub kind: FaultKind,
    /// The index of the worker that the fault hits. Faults of the database ignore it.
    pub worker: usize,
    /// When the fault begins, counted from the start of its round.
    pub delay: Duration,
    /// The seed for the fault's own random choices, such as how long it lasts.
    pub seed: u64,
}

/// What a fault acts on. No two faults of one round act on the same resource.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    /// Such a fault has its round to itself.
    Everything,
    Database,
    Process(usize),
    Connections(usize),
    File(usize),
}

impl PlannedFault {
    pub fn resource(&self) -> Resource {
        match self.kind {
            FaultKind::SnapshotRestore | FaultKind::ColdRestore => Resource::Everything,
            FaultKind::DatabaseCrash | FaultKind::Promotion | FaultKind::LossyPromotion => Resource::Database,
            FaultKind::Kill | FaultKind::Loss | FaultKind::Freeze | FaultKind::Sigterm => {
                Resource::Process(self.worker)
            }
            FaultKind::Cut | FaultKind::Stall | FaultKind::Partition => Resource::Connections(self.worker),
            FaultKind::Reload => Resource::File(self.worker),
        }
    }
}

/// About how long a fault lasts. Returns `None` if no other fault can begin meanwhile.
fn window(kind: FaultKind) -> Option<Duration> {
    match kind {
        FaultKind::Loss | FaultKind::Freeze | FaultKind::Partition => Some(PAST_THE_LEASE),
        FaultKind::Stall => Some(PAST_A_STATEMENT),
        FaultKind::LossyPromotion => Some(Duration::from_millis(1500)),
        FaultKind::DatabaseCrash | FaultKind::Promotion => Some(Duration::from_millis(300)),
        FaultKind::Kill | FaultKind::Sigterm | FaultKind::Cut | FaultKind::Reload => None,
        FaultKind::SnapshotRestore | FaultKind::ColdRestore => None,
    }
}

/// Draws every kind once, and fills up to `count` with mostly quick ones, because the others must wait for a lease to
/// end.
fn kinds(count: usize, random: &mut StdRng) -> Vec<FaultKind> {
    let draw = || match random.random_range(0..100) {
        0 => FaultKind::SnapshotRestore,
        1 => FaultKind::ColdRestore,
        2..28 => FaultKind::Kill,
        28..44 => FaultKind::Sigterm,
        44..57 => FaultKind::Cut,
        57..70 => FaultKind::Reload,
        70..80 => FaultKind::DatabaseCrash,
        80..84 => FaultKind::Promotion,
        84..90 => FaultKind::LossyPromotion,
        90..95 => FaultKind::Stall,
        95..98 => FaultKind::Freeze,
        98 => FaultKind::Partition,
        _ => FaultKind::Loss,
    };
    let mut kinds = Vec::from_iter(
        FaultKind::ALL.into_iter().chain(std::iter::repeat_with(draw)).take(count.max(FaultKind::ALL.len())),
    );
    kinds.shuffle(random);
    kinds
}

/// Plans the faults. A long fault shares its round with up to two later ones, and the first long fault with at least
/// one.
pub fn rounds(count: usize, random: &mut StdRng) -> Vec<Vec<PlannedFault>> {
    let mut waiting = VecDeque::from_iter(kinds(count, random).into_iter().map(|kind| PlannedFault {
        kind,
        worker: random.random_range(0..WORKERS),
        delay: Duration::ZERO,
        seed: random.random(),
    }));
    let (mut rounds, mut least_companions) = (Vec::new(), 1);
    while let Some(first) = waiting.pop_front() {
        let mut round = vec![first];
        if let Some(window) = window(first.kind) {
            for _ in 0..random.random_range(std::mem::take(&mut least_companions)..=2) {
                let fits = |next: &PlannedFault| {
                    !next.kind.is_restore() && round.iter().all(|other| other.resource() != next.resource())
                };
                let companion = waiting.iter().position(fits).and_then(|place| waiting.remove(place));
                round.extend(companion.map(|fault| PlannedFault { delay: window.mul_f64(random.random()), ..fault }));
            }
        }
        rounds.push(round);
    }
    rounds
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn every_schedule_has_each_kind_and_an_overlap_and_no_target_twice_at_once() {
        for seed in 0..200 {
            let rounds = rounds(16, &mut StdRng::seed_from_u64(seed));
            let faults = rounds.concat();
            assert_eq!(faults.len(), 16);
            assert!(FaultKind::ALL.iter().all(|kind| faults.iter().any(|fault| fault.kind == *kind)), "{rounds:?}");
            assert!(rounds.len() < faults.len(), "{rounds:?}");
            for round in &rounds {
                let sharing =
                    |fault: &PlannedFault| round.iter().filter(|other| other.resource() == fault.resource()).count();
                assert!(round.iter().all(|fault| sharing(fault) == 1), "{round:?}");
                assert!(round.len() == 1 || round.iter().all(|fault| !fault.kind.is_restore()), "{round:?}");
            }
        }
    }
}
