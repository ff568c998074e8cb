//! Which worker should run which subscription. Every worker computes the same plan from the same
//! rows and acts on its own part, so nobody leads. A plan moves as few subscriptions as it can.

use std::collections::{BTreeMap, HashMap};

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

/// Subscriptions that have the same owner and can run on the same workers.
#[derive(Clone, Debug)]
pub struct Group {
    /// The worker that holds their leases.
    pub owner: Option<WorkerId>,
    /// The workers that can run them and are taking work.
    pub able: Vec<WorkerId>,
    pub size: usize,
}

/// Returns, for each group, how many of its subscriptions each worker is to run. A group that no worker can run gets an
/// empty map. The running time grows with the number of groups and moves, and not with the subscriptions that stay.
pub fn plan(groups: &[Group]) -> Vec<BTreeMap<WorkerId, usize>> {
    let mut loads: HashMap<WorkerId, usize> = HashMap::new();
    let staying =
        |group: &Group| group.owner.filter(|owner| group.able.contains(owner)).map(|owner| (owner, group.size));
    let mut plan = Vec::from_iter(groups.iter().map(|group| BTreeMap::from_iter(staying(group))));
    for (worker, count) in plan.iter().flatten() {
        *loads.entry(*worker).or_default() += count;
    }

    // Groups without an owner go first, and then those that the fewest workers can run. Each move lowers the sum of the
    // squared loads, so the loop ends.
    let mut order = Vec::from_iter(0..groups.len());
    order.sort_by_key(|&index| (!plan[index].is_empty(), groups[index].able.len()));
    loop {
        let mut any_moved = false;
        for &index in &order {
            if improve(&groups[index], &mut plan[index], &mut loads) {
                any_moved = true;
            }
        }
        if !any_moved {
            return plan;
        }
    }
}

/// Assigns all of a group's subscriptions that have no runner, or else moves one to a worker with a lighter load.
/// Returns whether it changed anything.
///
/// Only one is moved in each pass. Otherwise the first owner would give up too many, and then be given others in their
/// place.
fn improve(group: &Group, runners: &mut BTreeMap<WorkerId, usize>, loads: &mut HashMap<WorkerId, usize>) -> bool {
    if group.able.is_empty() {
        return false;
    }
    let mut unassigned = group.size - runners.values().sum::<usize>();
    if unassigned == 0 {
        let least = group.able.iter().map(|worker| load_of(loads, *worker)).min();
        let most = runners.keys().map(|worker| load_of(loads, *worker)).max();
        let (Some((least, _)), Some((most, heaviest))) = (least, most) else { return false };
        if most <= least + 1 {
            return false;
        }
        *runners.entry(heaviest).or_default() -= 1;
        *loads.entry(heaviest).or_default() -= 1;
        runners.retain(|_, count| *count > 0);
        unassigned = 1;
    }
    for _ in 0..unassigned {
        let Some((_, lightest)) = group.able.iter().map(|worker| load_of(loads, *worker)).min() else { break };
        *runners.entry(lightest).or_default() += 1;
        *loads.entry(lightest).or_default() += 1;
    }
    true
}

/// Returns a worker's load, and its id to break ties, so that every worker computes the same plan.
fn load_of(loads: &HashMap<WorkerId, usize>, worker: WorkerId) -> (usize, WorkerId) {
    (loads.get(&worker).copied().unwrap_or_default(), worker)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    fn group(owner: Option<i64>, able: impl IntoIterator<Item = i64>, size: usize) -> Group {
        Group { owner: owner.map(WorkerId), able: able.into_iter().map(WorkerId).collect(), size }
    }

    #[test]
    fn a_newcomer_takes_its_part_and_nothing_else_moves() {
        let planned = plan(&[group(Some(0), 0..3, 6), group(Some(1), 0..3, 6)]);
        assert_eq!(planned, [0, 1].map(|owner| BTreeMap::from([(WorkerId(owner), 4), (WorkerId(2), 2)])));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn loads_differ_by_at_most_one(
            workers in 1i64..6, rows in prop::collection::vec((prop::option::of(0i64..7), 1usize..40), 0..8),
        ) {
            let planned = plan(&Vec::from_iter(rows.iter().map(|(owner, size)| group(*owner, 0..workers, *size))));
            let loads = Vec::from_iter((0..workers).map(|id| planned.iter().filter_map(|to| to.get(&WorkerId(id))).sum::<usize>()));
            prop_assert_eq!(loads.iter().sum::<usize>(), rows.iter().map(|(_, size)| size).sum::<usize>());
            prop_assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1);
        }

        #[test]
        fn a_plan_uses_only_able_workers_and_is_final(
            rows in prop::collection::vec((prop::option::of(0i64..4), prop::collection::btree_set(0i64..4, 0..4), 1usize..9), 0..12),
        ) {
            let groups = Vec::from_iter(rows.into_iter().map(|(owner, able, size)| group(owner, able, size)));
            let mut carried_out = Vec::new();
            for (group, runners) in groups.iter().zip(plan(&groups)) {
                prop_assert_eq!(runners.values().sum::<usize>(), if group.able.is_empty() { 0 } else { group.size });
                prop_assert!(runners.keys().all(|worker| group.able.contains(worker)));
                carried_out.extend(runners.into_iter().map(|(worker, size)| Group { owner: Some(worker), size, ..group.clone() }));
            }
            for (group, runners) in carried_out.iter().zip(plan(&carried_out)) {
                prop_assert_eq!(runners, BTreeMap::from([(group.owner.unwrap(), group.size)]));
            }
        }
    }
}
