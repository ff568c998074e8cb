//! Draws faults from a seed, and groups them into rounds whose faults overlap in time.

use std::collections::VecDeque;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;

use crate::traffic::WORKERS;
use crate::traffic::history::Kind;

pub const PAST_THE_LEASE: Duration = Duration::from_secs(17);
pub const PAST_A_STATEMENT: Duration = Duration::from_secs(6);

#[derive(Clone, Copy, Debug)]
pub struct Planned {
    pub kind: Kind,
    /// The worker that it hits, unless it hits the database.
    pub worker: usize,
    /// From the start of its round.
    pub delay: Duration,
    /// For the choices that are left.
    pub seed: u64,
}

/// What a fault occupies. No two faults of a round have the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Database,
    Process(usize),
    Connections(usize),
    File(usize),
}

impl Planned {
    pub fn target(&self) -> Target {
        match self.kind {
            Kind::DatabaseCrash | Kind::Promotion | Kind::LossyPromotion => Target::Database,
            Kind::Kill | Kind::Loss | Kind::Freeze | Kind::Sigterm => Target::Process(self.worker),
            Kind::Cut | Kind::Stall | Kind::Partition => Target::Connections(self.worker),
            Kind::Reload => Target::File(self.worker),
        }
    }
}

/// For about how long a fault goes on, if that is long enough for others to begin meanwhile.
fn window(kind: Kind) -> Option<Duration> {
    match kind {
        Kind::Loss | Kind::Freeze | Kind::Partition => Some(PAST_THE_LEASE),
        Kind::Stall => Some(PAST_A_STATEMENT),
        Kind::LossyPromotion => Some(Duration::from_millis(1500)),
        Kind::DatabaseCrash | Kind::Promotion => Some(Duration::from_millis(300)),
        Kind::Kill | Kind::Sigterm | Kind::Cut | Kind::Reload => None,
    }
}

/// Every kind once, and then the quick ones more often than those that wait out a lease.
fn kinds(count: usize, random: &mut StdRng) -> Vec<Kind> {
    let draw = || match random.random_range(0..100) {
        0..28 => Kind::Kill,
        28..44 => Kind::Sigterm,
        44..57 => Kind::Cut,
        57..70 => Kind::Reload,
        70..80 => Kind::DatabaseCrash,
        80..84 => Kind::Promotion,
        84..90 => Kind::LossyPromotion,
        90..95 => Kind::Stall,
        95..98 => Kind::Freeze,
        98 => Kind::Partition,
        _ => Kind::Loss,
    };
    let mut kinds =
        Vec::from_iter(Kind::ALL.into_iter().chain(std::iter::repeat_with(draw)).take(count.max(Kind::ALL.len())));
    kinds.shuffle(random);
    kinds
}

/// A fault that lasts is joined by up to two later ones, and the first such fault by at least one.
pub fn rounds(count: usize, random: &mut StdRng) -> Vec<Vec<Planned>> {
    let mut waiting = VecDeque::from_iter(kinds(count, random).into_iter().map(|kind| Planned {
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
                let fits = |next: &Planned| round.iter().all(|other| other.target() != next.target());
                let companion = waiting.iter().position(fits).and_then(|place| waiting.remove(place));
                round.extend(companion.map(|fault| Planned { delay: window.mul_f64(random.random()), ..fault }));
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
            assert!(Kind::ALL.iter().all(|kind| faults.iter().any(|fault| fault.kind == *kind)), "{rounds:?}");
            assert!(rounds.len() < faults.len(), "{rounds:?}");
            for round in &rounds {
                let sharing = |fault: &Planned| round.iter().filter(|other| other.target() == fault.target()).count();
                assert!(round.iter().all(|fault| sharing(fault) == 1), "{round:?}");
            }
        }
    }
}
