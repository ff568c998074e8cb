//! Finds the events of a feed that filters want, without reading their data unless a filter looks at it.

use diesel::dsl::not;
use diesel::prelude::*;

use super::read::{self, Limit};
use crate::model::event::Event;
use crate::model::filter::{Filter, Outline};
use crate::model::names::{Action, EventKey, Repository, Sequence};
use crate::model::order::Order;
use crate::store::db::conn::Conn;
use crate::store::error::Result;
use crate::store::schema::events;

/// How much is in memory at once for a filter that reads whole events.
const WHOLE_EVENTS: Limit = Limit { events: 1000, bytes: 1 << 20 };

/// What a scan reads of each event. The scan must leave out erased events.
#[derive(Queryable, Selectable)]
#[diesel(table_name = events)]
pub(in crate::store) struct OutlineRow {
    pub sequence: Sequence,
    key: Option<EventKey>,
    action: Action,
    project: Option<String>,
}

/// Names an event, and the lane that it is in.
pub struct KeyedSequence {
    pub sequence: Sequence,
    pub key: Option<EventKey>,
}

/// Returns those of the scanned events that all of `filters` want, in the order given.
pub(in crate::store) async fn wanted_among(
    conn: &mut Conn,
    repository: &Repository,
    filters: &[&Filter],
    scanned: Vec<OutlineRow>,
) -> Result<Vec<KeyedSequence>> {
    let mut candidates = Vec::new();
    for OutlineRow { sequence, key, action, project } in scanned {
        let outline = Outline::new(action, project);
        if filters.iter().all(|filter| filter.wants_outline(&outline) != Some(false)) {
            candidates.push(KeyedSequence { sequence, key });
        }
    }
    if filters.iter().any(|filter| filter.reads_whole_event()) {
        let mut sequences = Vec::from_iter(candidates.iter().map(|candidate| candidate.sequence));
        sequences.sort_unstable();
        let wanted = wanted_when_whole(conn, repository, filters, &sequences).await?;
        candidates.retain(|candidate| wanted.binary_search(&candidate.sequence).is_ok());
    }
    Ok(candidates)
}

/// Loads these events, which must be in ascending order, and returns those that all of `filters` want.
async fn wanted_when_whole(
    conn: &mut Conn,
    repository: &Repository,
    filters: &[&Filter],
    sequences: &[Sequence],
) -> Result<Vec<Sequence>> {
    let mut wanted = Vec::new();
    for mut unread in sequences.chunks(WHOLE_EVENTS.events) {
        while !unread.is_empty() {
            let page = read::unerased_among(conn, repository, unread, WHOLE_EVENTS).await?;
            let Some(last) = page.last() else { break };
            unread = &unread[unread.partition_point(|sequence| *sequence <= last.sequence)..];
            let passing = page.iter().filter(|event| filters.iter().all(|filter| filter.wants(event)));
            wanted.extend(passing.map(|event| event.sequence));
        }
    }
    Ok(wanted)
}

/// Returns the first event that the filter wants, among the 10,000 after `after`.
pub async fn next_wanted(
    conn: &mut Conn,
    repository: &Repository,
    mut after: Sequence,
    filter: &Filter,
) -> Result<Option<Sequence>> {
    const STEPS: usize = 10;
    const EVENTS_IN_A_STEP: i64 = 1000;
    for _ in 0..STEPS {
        let query = events::table
            .filter(events::repository.eq(repository).and(events::sequence.gt(after)).and(not(events::erased)))
            .order(events::sequence)
            .limit(EVENTS_IN_A_STEP)
            .select(OutlineRow::as_select());
        let scanned: Vec<OutlineRow> = conn.all(query).await?;
        let Some(last) = scanned.last() else { break };
        after = last.sequence;
        if let Some(first) = wanted_among(conn, repository, &[filter], scanned).await?.first() {
            return Ok(Some(first.sequence));
        }
    }
    Ok(None)
}

/// Returns the last event after `after` that must be delivered before `event`, under this order and filter.
///
/// It looks back at most 1000 events. If the filter wants none of those, it returns the oldest of them.
pub async fn predecessor(
    conn: &mut Conn,
    repository: &Repository,
    after: Sequence,
    event: &Event,
    order: Order,
    filter: &Filter,
) -> Result<Option<KeyedSequence>> {
    const MAX_LOOKBACK: usize = 1000;
    let between = events::sequence.gt(after).and(events::sequence.lt(event.sequence));
    let earlier = events::table
        .filter(events::repository.eq(repository).and(between).and(not(events::erased)))
        .order(events::sequence.desc())
        .limit(MAX_LOOKBACK as i64)
        .select(OutlineRow::as_select());
    let scanned: Vec<OutlineRow> = match (order, &event.content.key) {
        (Order::Feed, _) => conn.all(earlier).await?,
        (Order::Key, Some(key)) => conn.all(earlier.filter(events::key.eq(key))).await?,
        (Order::Key, None) => conn.all(earlier.filter(events::key.is_null())).await?,
        (Order::None, _) => return Ok(None),
    };
    let oldest =
        scanned.get(MAX_LOOKBACK - 1).map(|row| KeyedSequence { sequence: row.sequence, key: row.key.clone() });
    let wanted = wanted_among(conn, repository, &[filter], scanned).await?;
    Ok(wanted.into_iter().next().or(oldest))
}
