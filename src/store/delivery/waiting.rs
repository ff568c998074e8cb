//! Counts the events that a subscription will really send. With a filter, or after an erasure, that takes a look at
//! each event, so the count is bounded and says when it has stopped early.

use std::collections::{HashMap, HashSet};

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Nullable, Text};

use super::lagging::StuckEvent;
use super::progress;
use super::status::Status;
use crate::model::filter::{Filter, Outline};
use crate::model::names::{Action, EventKey, Repository, Sequence};
use crate::model::order::Order;
use crate::model::progress::LaggingLane;
use crate::model::waiting::Waiting;
use crate::schedule::StoredState;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{Param, Statement, column};
use crate::store::error::Result;
use crate::store::feed::read;
use crate::store::schema::erasures;
use crate::store::types::signed;

/// One count looks at no more events than this, which takes some milliseconds.
const MAX_SCANNED: usize = 10_000;
/// The counts of a list share this many, so that its cost does not grow with its length.
const MAX_SCANNED_IN_ALL: usize = 50_000;

/// The events after `after` and up to `through`.
struct Range {
    after: Sequence,
    through: Sequence,
    keys: Keys,
}

/// One count to make: of the events in `ranges` that the subscription wants, which are no more than `at_most`.
struct Count<'a> {
    status: &'a Status,
    ranges: Vec<Range>,
    at_most: i64,
}

impl Count<'_> {
    fn filter(&self) -> &Filter {
        &self.status.definition.rules.filter
    }
}

enum Keys {
    All,
    /// `None` stands for the events without a key.
    Only(Option<EventKey>),
}

impl Range {
    fn all(after: Sequence, through: Sequence) -> Self {
        Self { after, through, keys: Keys::All }
    }

    fn one(event: Sequence) -> Self {
        Self::all(event.previous(), event)
    }

    fn of_lane(LaggingLane { id, cursor, .. }: &LaggingLane, frontier: Sequence) -> Self {
        match id.event {
            Some(event) => Self::all(event.previous().max(*cursor), event),
            None => Self { after: *cursor, through: frontier, keys: Keys::Only(id.key.clone()) },
        }
    }

    fn key(&self) -> Option<&EventKey> {
        match &self.keys {
            Keys::All => None,
            Keys::Only(key) => key.as_ref(),
        }
    }
}

/// The events that are not done. Leaving out the done ones between them keeps a stuck key from using up the bound.
fn undone(stored: &StoredState, head: Sequence) -> Vec<Range> {
    let frontier = stored.frontier();
    let open = stored.position.window.iter().flat_map(|window| &window.open).copied().map(Range::one);
    let lanes = stored.lagging.iter().map(|lane| Range::of_lane(lane, frontier));
    // The lane without a key sorts first. It is read last, since the other events in its range use up the bound.
    open.chain([Range::all(frontier, head)]).chain(lanes.rev()).collect()
}

/// Counts the waiting events of each subscription, in the order given.
pub async fn of_subscriptions(conn: &mut Conn, statuses: &[Status]) -> Result<Vec<Waiting>> {
    let behind = Vec::from_iter(statuses.iter().filter(|status| status.backlog > 0));
    let to_scan = that_may_leave_out(conn, behind).await?;
    let in_parallel = to_scan.iter().filter(|status| status.window_order.is_some());
    let in_parallel = Vec::from_iter(in_parallel.map(|status| (status.key, None)));
    let mut loaded = HashMap::new();
    if !in_parallel.is_empty() {
        loaded.extend(progress::load(conn, &in_parallel).await?);
    }
    let mut counts = Vec::new();
    for status in &to_scan {
        let ranges = match loaded.remove(&status.key).transpose()? {
            Some(loaded) => undone(&loaded.stored, status.head),
            None => vec![Range::all(status.progress.cursor, status.head)],
        };
        counts.push(Count { status, ranges, at_most: status.backlog });
    }
    let keys = to_scan.iter().map(|status| status.key);
    let scanned = HashMap::<_, _>::from_iter(keys.zip(scan(conn, &counts).await?));
    Ok(column(statuses, |status| scanned.get(&status.key).copied().unwrap_or(Waiting::exactly(status.backlog))))
}

pub async fn of_subscription(conn: &mut Conn, status: &Status) -> Result<Waiting> {
    Ok(of_subscriptions(conn, std::slice::from_ref(status)).await?.pop().unwrap_or(Waiting::between(0, status.backlog)))
}

/// Counts the events that would wait if the subscription's cursor were at `cursor`, with nothing done beyond it.
pub async fn after(conn: &mut Conn, status: &Status, cursor: Sequence) -> Result<Waiting> {
    let at_most = read::count(conn, &status.repository, cursor, status.head).await?;
    if that_may_leave_out(conn, vec![status]).await?.is_empty() {
        return Ok(Waiting::exactly(at_most));
    }
    let count = Count { status, ranges: vec![Range::all(cursor, status.head)], at_most };
    Ok(scan(conn, &[count]).await?.pop().unwrap_or(Waiting::between(0, at_most)))
}

/// Counts the events that wait behind each stuck one, in the order given.
pub async fn behind(conn: &mut Conn, status: &Status, stuck: &[StuckEvent]) -> Result<Vec<Waiting>> {
    let mut counts = Vec::new();
    let mut lanes = Vec::new();
    for event in stuck {
        match event.order_in_force {
            Order::Feed => counts.push(after(conn, status, event.sequence).await?),
            Order::None => counts.push(Waiting::NONE),
            Order::Key => {
                let keys = Keys::Only(event.key.clone());
                let ranges = vec![Range { after: event.sequence, through: status.head, keys }];
                lanes.push(Count { status, ranges, at_most: status.backlog - 1 });
            }
        }
    }
    // All the events have the same order, so one of the two lists is empty.
    counts.extend(scan(conn, &lanes).await?);
    Ok(counts)
}

/// Returns those subscriptions that may not send every event: they have a filter, or their feed has had an erasure.
async fn that_may_leave_out<'a>(conn: &mut Conn, mut statuses: Vec<&'a Status>) -> Result<Vec<&'a Status>> {
    let has_filter = |status: &Status| status.definition.rules.filter != Filter::default();
    let feeds = Vec::from_iter(statuses.iter().filter(|status| !has_filter(status)).map(|status| &status.repository));
    let mut erased = HashSet::<Repository>::new();
    if !feeds.is_empty() {
        let query = erasures::table.filter(erasures::repository.eq_any(feeds)).select(erasures::repository);
        erased.extend(conn.all::<Repository>(query).await?);
    }
    statuses.retain(|status| has_filter(status) || erased.contains(&status.repository));
    Ok(statuses)
}

/// The scanned events of one count that have the same outline.
#[derive(QueryableByName)]
struct GroupRow {
    /// Which count it belongs to, from 1.
    #[diesel(sql_type = BigInt)]
    position: i64,
    #[diesel(sql_type = Text)]
    action: Action,
    #[diesel(sql_type = Nullable<Text>)]
    project: Option<String>,
    /// How many of them are in the count's ranges and not erased.
    #[diesel(sql_type = BigInt)]
    events: i64,
    #[diesel(sql_type = BigInt)]
    scanned: i64,
}

/// Counts the events in each list of ranges that its subscription wants.
async fn scan(conn: &mut Conn, counts: &[Count<'_>]) -> Result<Vec<Waiting>> {
    if counts.is_empty() {
        return Ok(Vec::new());
    }
    let most = (MAX_SCANNED_IN_ALL / counts.len()).clamp(1, MAX_SCANNED);
    let mut groups = HashMap::<i64, Vec<GroupRow>>::new();
    for row in scan_outlines(conn, counts, most).await? {
        groups.entry(row.position).or_default().push(row);
    }
    let mut results = Vec::new();
    for (count, position) in counts.iter().zip(1..) {
        results.push(add_up(count, groups.remove(&position).unwrap_or_default(), most));
    }
    Ok(results)
}

/// Scans up to `most` events for each count, with one statement.
async fn scan_outlines(conn: &mut Conn, counts: &[Count<'_>], most: usize) -> Result<Vec<GroupRow>> {
    let mut ranges = Vec::<&Range>::new();
    let mut firsts = Vec::new();
    let mut lasts = Vec::new();
    let mut projects = HashSet::new();
    for count in counts {
        firsts.push(signed(ranges.len() + 1));
        ranges.extend(count.ranges.iter().take(most));
        lasts.push(signed(ranges.len()));
        projects.extend(count.filter().projects.iter().flat_map(|names| names.iter()));
    }
    let params: &[&dyn Param] = &[
        &column(counts, |count| &count.status.repository),
        &firsts,
        &lasts,
        &column(&ranges, |range| range.after),
        &column(&ranges, |range| range.through),
        &column(&ranges, |range| matches!(range.keys, Keys::Only(_))),
        &column(&ranges, |range| range.key()),
        &Vec::from_iter(projects),
        &signed(most),
    ];
    conn.all(Statement(include_str!("waiting/scan.sql"), params)).await
}

/// Adds up the scanned events that the filter wants. The scan has stopped at `most` events.
fn add_up(count: &Count<'_>, groups: Vec<GroupRow>, most: usize) -> Waiting {
    let scanned: i64 = groups.iter().map(|group| group.scanned).sum();
    let is_complete = scanned < most as i64 && count.ranges.len() <= most;
    let mut wanted = 0;
    for group in groups {
        if count.filter().wants_outline(&Outline::new(group.action, group.project)) {
            wanted += group.events;
        }
    }
    if is_complete { Waiting::exactly(wanted) } else { Waiting::between(wanted, count.at_most) }
}
