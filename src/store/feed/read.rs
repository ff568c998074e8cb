//! Reads events from feeds, and tells where a feed begins and ends.

use std::sync::LazyLock;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool, Nullable, Timestamptz};

use crate::model::catalogue::MAX_ACTIONS;
use crate::model::event::Event;
use crate::model::names::{Action, Repository, Sequence};
use crate::model::time::Timestamp;
use crate::schedule::LaneRead;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{Param, Statement, sql_file};
use crate::store::error::Result;
use crate::store::rows::{EventRow, SequenceRow};
use crate::store::schema::{self, events, feeds};
use crate::store::types::signed;

const LACKS_EVENTS: &str = "a connection leads to a server that lacks the newest events";
/// No index covers the events without a key, so one read of their lane scans at most this many events.
const MAX_UNKEYED_SCAN: i64 = 10_000;
const LANE_PAGE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy)]
pub struct Limit {
    pub events: usize,
    /// A page ends with the event that reaches this size.
    pub bytes: usize,
}

/// `read/page.sql`, completed for one table.
pub(in crate::store) struct PageQuery(String);

impl PageQuery {
    /// `source` is the table and its `WHERE` clause, which may use `$1` and the parameters from `$5` on.
    pub fn of(source: &str) -> Self {
        Self(include_str!("read/page.sql").replace("{source}", source))
    }

    /// `source_key` is the value of `$1`, and `more` those from `$5` on.
    pub async fn run(
        &self,
        conn: &mut Conn,
        source_key: &dyn Param,
        after: Sequence,
        limit: Limit,
        more: &[&dyn Param],
    ) -> Result<Vec<Event>> {
        let events = signed(limit.events);
        let bytes = signed(limit.bytes);
        let params = [&[source_key, &after, &events, &bytes], more].concat();
        let rows: Vec<EventRow> = conn.all(Statement(&self.0, &params)).await?;
        Ok(rows.into_iter().map(Event::from).collect())
    }
}

pub async fn page(conn: &mut Conn, repository: &Repository, after: Sequence, limit: Limit) -> Result<Vec<Event>> {
    static QUERY: LazyLock<PageQuery> = LazyLock::new(|| PageQuery::of("hookrail.events WHERE repository = $1"));
    QUERY.run(conn, repository, after, limit, &[]).await
}

/// As [`page`], without the erased events.
pub async fn unerased_page(
    conn: &mut Conn,
    repository: &Repository,
    after: Sequence,
    limit: Limit,
) -> Result<Vec<Event>> {
    static QUERY: LazyLock<PageQuery> =
        LazyLock::new(|| PageQuery::of("hookrail.events WHERE repository = $1 AND NOT erased"));
    QUERY.run(conn, repository, after, limit, &[]).await
}

/// Returns those of `sequences` that are not erased, in order and up to `limit`.
pub(in crate::store) async fn unerased_among(
    conn: &mut Conn,
    repository: &Repository,
    sequences: &[Sequence],
    limit: Limit,
) -> Result<Vec<Event>> {
    static QUERY: LazyLock<PageQuery> = LazyLock::new(|| {
        PageQuery::of(
            "unnest($5) given (wanted), LATERAL (SELECT * FROM hookrail.events WHERE repository = $1 AND sequence = wanted LIMIT 1) found \
             WHERE NOT erased",
        )
    });
    QUERY.run(conn, repository, Sequence::ZERO, limit, &[&sequences]).await
}

pub async fn find(conn: &mut Conn, repository: &Repository, sequence: Sequence) -> Result<Option<Event>> {
    let found = conn.optional(events::table.find((repository, sequence)).select(EventRow::as_select())).await?;
    Ok(found.map(|row: EventRow| row.into()))
}

/// Returns the last sequence published before `moment`. If no such event is kept, returns the last trimmed sequence.
pub async fn last_before(conn: &mut Conn, repository: &Repository, moment: Timestamp) -> Result<Sequence> {
    conn.one(diesel::select(schema::last_before(repository, moment))).await
}

/// Counts a feed's events after `after` and up to `through`, including erased ones.
pub async fn count(conn: &mut Conn, repository: &Repository, after: Sequence, through: Sequence) -> Result<i64> {
    let within = events::repository.eq(repository).and(events::sequence.gt(after)).and(events::sequence.le(through));
    let ordinals = events::table.filter(within).select(events::ordinal).limit(1);
    let first: Option<i64> = conn.optional(ordinals.order(events::sequence)).await?;
    let last: Option<i64> = conn.optional(ordinals.order(events::sequence.desc())).await?;
    Ok(first.zip(last).map_or(0, |(first, last)| last + 1 - first))
}

/// Reads a page of a feed whose head is known to be past `after`. Also returns the sequence up to which the page is
/// complete.
pub async fn next_page(
    conn: &mut Conn,
    repository: &Repository,
    after: Sequence,
    limit: Limit,
) -> Result<(Vec<Event>, Sequence)> {
    let mut stored_head = None;
    loop {
        let events = page(conn, repository, after, limit).await?;
        if let Some(through) = events.last().map(|last| last.sequence).or(stored_head) {
            return Ok((events, through));
        }
        // An empty page means that the head was advanced without events, or that this server lacks the events.
        // Mistaking the second case for the first would skip them. So the page counts as empty only if this server has
        // the new head and a second read is empty too.
        stored_head = Some(head(conn, repository).await?);
        if stored_head <= Some(after) {
            return Err(conn.discard(LACKS_EVENTS));
        }
    }
}

/// Returns the next events of a lane, and the sequence up to which that list is complete.
pub async fn lane_page(conn: &mut Conn, repository: &Repository, read: &LaneRead) -> Result<(Vec<Event>, Sequence)> {
    fn query(condition: &str) -> PageQuery {
        PageQuery::of(&format!("hookrail.events WHERE repository = $1 AND sequence <= $5 {condition}"))
    }
    static ANY: LazyLock<PageQuery> = LazyLock::new(|| query("AND NOT erased"));
    static KEYED: LazyLock<PageQuery> = LazyLock::new(|| query("AND key = $6"));
    static UNKEYED: LazyLock<PageQuery> = LazyLock::new(|| query("AND key IS NULL AND NOT erased"));

    let LaneRead { lane, after, mut through, most } = read.clone();
    if lane.key.is_none() && through.0 - after.0 > MAX_UNKEYED_SCAN {
        let later = events::table.filter(events::repository.eq(repository).and(events::sequence.gt(after)));
        let far = later.order(events::sequence).offset(MAX_UNKEYED_SCAN).limit(1).select(events::sequence);
        through = conn.optional(far).await?.map_or(through, |far| through.min(far));
    }
    let (query, more): (&PageQuery, &[&dyn Param]) = match (&lane.key, lane.event) {
        (_, Some(_)) => (&ANY, &[&through]),
        (Some(key), None) => (&KEYED, &[&through, key]),
        (None, None) => (&UNKEYED, &[&through]),
    };
    let limit = Limit { events: most, bytes: LANE_PAGE_BYTES };
    let mut events = query.run(conn, repository, after, limit, more).await?;
    if events.is_empty() {
        require_head(conn, repository, through).await?;
        events = query.run(conn, repository, after, limit, more).await?;
    }
    let through = events.last().map_or(through, |last| last.sequence);
    Ok((events, through))
}

/// Returns the events with these sequences, which must be in ascending order.
pub async fn pick(conn: &mut Conn, repository: &Repository, sequences: &[Sequence]) -> Result<Vec<Event>> {
    require_head(conn, repository, sequences.last().copied().unwrap_or_default()).await?;
    let found = events::table.filter(events::repository.eq(repository).and(events::sequence.eq_any(sequences)));
    let rows: Vec<EventRow> = conn.all(found.order(events::sequence).select(EventRow::as_select())).await?;
    Ok(rows.into_iter().map(Event::from).collect())
}

/// Fails unless this server has the feed up to `least`. Only then does a missing row mean that the event does not
/// exist.
async fn require_head(conn: &mut Conn, repository: &Repository, least: Sequence) -> Result<()> {
    if head(conn, repository).await? < least { Err(conn.discard(LACKS_EVENTS)) } else { Ok(()) }
}

/// Returns the head of each repository, in the order given. An unused repository has the head 0.
pub async fn heads(conn: &mut Conn, repositories: &[Repository]) -> Result<Vec<Sequence>> {
    let rows: Vec<SequenceRow> = conn.all(sql_file!("read/heads.sql", repositories)).await?;
    Ok(rows.into_iter().map(|row| row.sequence).collect())
}

pub(in crate::store) async fn head(conn: &mut Conn, repository: &Repository) -> Result<Sequence> {
    Ok(heads(conn, std::slice::from_ref(repository)).await?.pop().unwrap_or_default())
}

/// The range of sequences that a feed still holds.
#[derive(QueryableByName)]
pub struct Extent {
    #[diesel(sql_type = BigInt)]
    pub head: Sequence,
    /// The events up to this sequence have been removed.
    #[diesel(sql_type = BigInt)]
    pub trimmed: Sequence,
    /// When the event `trimmed` was published, if that is known.
    #[diesel(sql_type = Nullable<Timestamptz>)]
    pub trimmed_at: Option<Timestamp>,
    /// Whether the events were removed by erasing the repository, and not by retention.
    #[diesel(sql_type = Bool)]
    pub erased: bool,
    #[diesel(sql_type = Nullable<BigInt>)]
    pub oldest: Option<Sequence>,
}

pub async fn extent(conn: &mut Conn, repository: &Repository) -> Result<Extent> {
    conn.one(sql_file!("read/extent.sql", repository)).await
}

/// Up to [`MAX_ACTIONS`] of the actions among a feed's newest events, by name.
pub async fn recent_actions(conn: &mut Conn, repository: &Repository) -> Result<Vec<Action>> {
    const SAMPLE: i64 = 5000;
    let newest = events::table.filter(events::repository.eq(repository)).order(events::sequence.desc()).limit(SAMPLE);
    let actions: Vec<Action> = conn.all(newest.select(events::action)).await?;
    Ok(std::collections::BTreeSet::from_iter(actions).into_iter().take(MAX_ACTIONS).collect())
}

/// Whether any of a feed's newest events has a project.
pub async fn has_projects(conn: &mut Conn, repository: &Repository) -> Result<bool> {
    const SAMPLE: i64 = 1000;
    let newest = events::table.filter(events::repository.eq(repository)).order(events::sequence.desc()).limit(SAMPLE);
    Ok(conn.all(newest.select(events::project.is_not_null())).await?.contains(&true))
}

#[derive(QueryableByName)]
#[diesel(table_name = feeds)]
pub struct Head {
    pub repository: Repository,
    pub head: Sequence,
}
