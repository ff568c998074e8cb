//! Commit order, and the state of rows.

use super::*;
use crate::traffic::losses::{DatabaseContents, Promotion};

/// The second and the third event are about one row. Their transactions overlap, and commit in this order.
fn contend(history: &mut History, commits: [usize; 2]) {
    for (publish, began) in [(1, 2), (2, 4)] {
        let publish = &mut history.publishes[publish];
        publish.row = Some(0);
        publish.called_at = Some(second(began + 1));
        publish.outcome = Outcome::Acknowledged(second(8));
    }
    history.end.row_commits.insert((0, 0), commits.into());
    history.end.row_states.insert((0, 0), commits[1]);
}

#[test]
fn a_row_s_events_arrive_in_commit_order_and_end_on_its_state() {
    assert_eq!(verdict(|history| contend(history, [1, 2])), []);
    assert_eq!(verdict(|history| contend(history, [2, 1])), [CommitOrder, RowState]);
    let other_state = |history: &mut History| {
        contend(history, [1, 2]);
        history.end.row_states.insert((0, 0), 1);
    };
    assert_eq!(verdict(other_state), [RowState]);
}

#[test]
fn commit_order_holds_for_the_sequences_that_a_promotion_lost() {
    let lost = |commits: [usize; 2]| {
        let sequences = [(1, 2), (2, 3)].into();
        let old = DatabaseContents { sequences, row_commits: [((0, 0), commits.into())].into(), ..Default::default() };
        let promotion = Promotion::between(old, DatabaseContents::default(), second(40)..=second(41));
        verdict(|history| history.promotions.push(promotion)).contains(&CommitOrder)
    };
    assert_eq!([lost([1, 2]), lost([2, 1])], [false, true]);
}

#[test]
fn transactions_count_as_contending_only_if_the_later_publisher_committed_first() {
    let contended = |commits| {
        let mut history = good();
        contend(&mut history, commits);
        check(&history, 0).seen.contended_commits
    };
    assert_eq!([contended([1, 2]), contended([2, 1])], [0, 1]);
}
