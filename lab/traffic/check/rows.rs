//! Checks that the events of transactions that wrote one row are in the order of their commits.

use std::collections::{HashMap, HashSet};

use super::identity::PublishIds;
use super::{Report, Violation};
use crate::traffic::history::{Arrival, History, Order, repository_of};
use crate::traffic::losses::RowCommits;

/// Checks the sequences, in the history that survived and in each lost one. Also counts the races that were won by a
/// transaction which published later than the loser.
pub fn check_sequences(history: &History, report: &mut Report) {
    check_one_history(&history.end.row_commits, &history.end.sequences, report);
    for promotion in &history.promotions {
        check_one_history(&promotion.lost_row_commits, &promotion.lost_sequences, report);
    }
    for pair in history.end.row_commits.values().flat_map(|commits| commits.windows(2)) {
        let (winner, loser) = (&history.publishes[pair[0]], &history.publishes[pair[1]]);
        report.seen.contended_commits += usize::from(loser.called_at.is_some_and(|at| at < winner.began));
    }
}

fn check_one_history(rows: &RowCommits, sequences: &HashMap<usize, u64>, report: &mut Report) {
    for ((repository, row), commits) in rows {
        let placed = Vec::from_iter(commits.iter().filter_map(|publish| Some((publish, sequences.get(publish)?))));
        for pair in placed.windows(2).filter(|pair| pair[0].1 > pair[1].1) {
            report.note(Violation::CommitOrder, || {
                format!("row {row} of r{repository} committed these (event, sequence) in this order: {pair:?}")
            });
        }
    }
}

/// Checks what a receiver that drops duplicates makes of each row. An id that a promotion lost does not count: its
/// event is gone together with its write, or comes again.
pub fn check_arrivals(
    history: &History,
    all: &[PublishIds],
    subscription: usize,
    arrivals: &[&Arrival],
    report: &mut Report,
) {
    if history.order_of(subscription) == Order::None {
        return;
    }
    let (mut seen, mut applied) = (HashSet::new(), HashMap::<usize, Vec<usize>>::new());
    for event in arrivals.iter().filter(|arrival| arrival.accepted_at.is_some()).flat_map(|arrival| &arrival.events) {
        if let Some(row) = history.publishes.get(event.publish).and_then(|publish| publish.row)
            && !all[event.publish].lost.contains_key(&event.sequence)
            && seen.insert(event.publish)
        {
            applied.entry(row).or_default().push(event.publish);
        }
    }
    for (&(repository, row), commits) in &history.end.row_commits {
        if repository != repository_of(subscription) {
            continue;
        }
        let applied = applied.remove(&row).unwrap_or_default();
        let (last, state) = (applied.last(), history.end.row_states.get(&(repository, row)));
        if last != state {
            report.note(Violation::RowState, || {
                format!("s{subscription} ended row {row} on event {last:?}, and the row's state is event {state:?}")
            });
        }
        // An event that never arrived is reported by `content::check`.
        let due = commits.iter().filter(|publish| seen.contains(*publish));
        if let Some((got, next)) = applied.iter().zip(due).find(|(got, next)| got != next) {
            report.note(Violation::CommitOrder, || {
                format!("s{subscription} took event {got} of row {row} when {next} was next in commit order")
            });
        }
    }
}
