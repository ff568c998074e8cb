//! Finds the events of a feed that filters want, without reading their data.

use diesel::dsl::not;
use diesel::prelude::*;

use crate::model::event::Event;
use crate::model::filter::{Filter, Outline};
use crate::model::names::{Action, EventKey, Repository, Sequence};
use crate::model::order::Order;
use crate::store::db::conn::Conn;
use crate::store::error::Result;
use crate::store::schema::events;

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
pub(in crate::store) fn wanted_among(filters: &[&Filter], scanned: Vec<OutlineRow>) -> Vec<KeyedSequence> {
    let mut wanted = Vec::new();
    for OutlineRow { sequence, key, action, project } in scanned {
        let outline = Outline::new(action, project);
        if filters.iter().all(|filter| filter.wants_outline(&outline)) {
            wanted.push(KeyedSequence { sequence, key });
        }
    }
    wanted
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
        if let Some(first) = wanted_among(&[filter], scanned).first() {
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
    let wanted = wanted_among(&[filter], scanned);
    Ok(wanted.into_iter().next().or(oldest))
}
