//! Which worker should run which subscription. Every worker computes the same plan from the same
//! rows and acts on its own part, so nobody leads. A plan moves as few subscriptions as it can.

use std::collections::HashMap;

use diesel::deserialize::FromSqlRow;
use diesel::expression::AsExpression;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, AsExpression, FromSqlRow)]
#[diesel(sql_type = diesel::sql_types::BigInt)]
pub struct WorkerId(pub i64);

impl std::fmt::Display for WorkerId {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

#[derive(Clone, Debug)]
pub struct Share {
    /// Whoever holds the lease.
    pub owner: Option<WorkerId>,
    /// The workers that can run it and are taking work.
    pub able: Vec<WorkerId>,
}

/// The worker for each share, if any is able.
pub fn plan(shares: &[Share]) -> Vec<Option<WorkerId>> {
    let mut loads: HashMap<WorkerId, usize> = HashMap::new();
    let mut plan: Vec<_> = shares.iter().map(|share| share.owner.filter(|owner| share.able.contains(owner))).collect();
    for worker in plan.iter().flatten() {
        *loads.entry(*worker).or_default() += 1;
    }

    // Those with the least choice go first. Each move lowers the sum of the squared loads, so this ends.
    let mut order: Vec<usize> = (0..shares.len()).collect();
    order.sort_by_key(|&index| (plan[index].is_some(), shares[index].able.len()));
    let mut moved = true;
    while std::mem::take(&mut moved) {
        for &index in &order {
            let load = |worker: &WorkerId| loads.get(worker).copied().unwrap_or_default();
            let Some(&lightest) = shares[index].able.iter().min_by_key(|worker| (load(worker), **worker)) else {
                continue;
            };
            if plan[index].is_none_or(|current| load(&current) > load(&lightest) + 1) {
                if let Some(current) = plan[index].replace(lightest) {
                    loads.entry(current).and_modify(|load| *load -= 1);
                }
                *loads.entry(lightest).or_default() += 1;
                moved = true;
            }
        }
    }
    plan
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    fn share(owner: Option<i64>, able: impl IntoIterator<Item = i64>) -> Share {
        Share { owner: owner.map(WorkerId), able: able.into_iter().map(WorkerId).collect() }
    }

    #[test]
    fn a_newcomer_takes_its_part_and_nothing_else_moves() {
        let shares: Vec<_> = (0..12).map(|n| share(Some(n % 2), 0..3)).collect();
        let moved: Vec<_> = plan(&shares).into_iter().zip(&shares).filter(|(to, share)| *to != share.owner).collect();
        assert_eq!(moved.len(), 4);
        assert!(moved.iter().all(|(to, _)| *to == Some(WorkerId(2))));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn loads_differ_by_at_most_one(workers in 1i64..6, owners in prop::collection::vec(prop::option::of(0i64..7), 0..60)) {
            let planned = plan(&owners.into_iter().map(|owner| share(owner, 0..workers)).collect::<Vec<_>>());
            let loads: Vec<_> = (0..workers).map(|id| planned.iter().filter(|to| **to == Some(WorkerId(id))).count()).collect();
            prop_assert_eq!(loads.iter().sum::<usize>(), planned.len());
            prop_assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1);
        }

        #[test]
        fn a_plan_uses_only_able_workers_and_is_final(
            rows in prop::collection::vec((prop::option::of(0i64..4), prop::collection::btree_set(0i64..4, 0..4)), 0..40),
        ) {
            let mut shares: Vec<_> = rows.into_iter().map(|(owner, able)| share(owner, able)).collect();
            let planned = plan(&shares);
            for (share, to) in shares.iter_mut().zip(&planned) {
                prop_assert!(to.map_or(share.able.is_empty(), |to| share.able.contains(&to)));
                share.owner = *to;
            }
            prop_assert_eq!(plan(&shares), planned);
        }
    }
}
