//! Searches a feed's events, newest first. A key, an idempotency key or a time is found through an index. For other
//! criteria the feed is scanned, one bounded range at a time.

use std::sync::LazyLock;

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool};

use super::read::Limit;
use super::text_pattern::{TextPattern, in_any_case};
use crate::model::event::Event;
use crate::model::names::{Action, EventKey, Repository, Sequence};
use crate::store::db::conn::Conn;
use crate::store::db::statement::{Param, Statement};
use crate::store::error::Result;
use crate::store::rows::EventRow;
use crate::store::schema::{erased_idempotency_key, events};
use crate::store::types::signed;

/// One call scans at most this many events, and this much of their data.
const MAX_SCANNED_EVENTS: i64 = 200_000;
const MAX_SCANNED_BYTES: i64 = 128 << 20;
const FIRST_RANGE_EVENTS: i64 = 2000;
const RANGE_BYTES: i64 = 32 << 20;

pub struct Criteria<'a> {
    /// The events after this sequence, and up to `through`.
    pub after: Sequence,
    pub through: Sequence,
    pub key: Option<&'a EventKey>,
    pub action: Option<&'a Action>,
    pub project: Option<&'a str>,
    pub artifact_id: Option<&'a str>,
    /// Text in the data, in any case.
    pub contains: Option<&'a str>,
    /// Whether that text may also be in the detail, or be the action, the project or the artifact's id.
    pub in_any_field: bool,
}

pub struct FoundEvent {
    pub event: Event,
    pub idempotency_key: Option<String>,
}

impl FoundEvent {
    fn new(event: EventRow, scoped_key: Option<String>) -> Self {
        Self {
            event: event.into(),
            idempotency_key: scoped_key.and_then(|scoped_key| Some(scoped_key.split_once('/')?.1.to_owned())),
        }
    }
}

pub struct Matches {
    pub found: Vec<FoundEvent>,
    /// The lowest sequence that was searched, if more matches may lie below it.
    pub reached: Option<Sequence>,
}

#[derive(QueryableByName)]
#[diesel(table_name = events)]
struct MatchRow {
    #[diesel(embed)]
    event: EventRow,
    scoped_idempotency_key: Option<String>,
    #[diesel(sql_type = Bool)]
    fills_page: bool,
}

/// The next range to scan: its lowest sequence, and its size.
#[derive(QueryableByName)]
struct ScanRange {
    #[diesel(sql_type = BigInt)]
    sequence: Sequence,
    #[diesel(sql_type = BigInt)]
    events: i64,
    #[diesel(sql_type = BigInt)]
    bytes: i64,
}

/// Two forms of a statement: one for all events, and one for the events of one key.
struct KeyVariants {
    of_all: String,
    of_key: String,
}

impl KeyVariants {
    fn of(sql: &str, key_condition: &str) -> Self {
        Self { of_all: sql.replace("{key}", ""), of_key: sql.replace("{key}", key_condition) }
    }

    async fn run<T: QueryableByName<diesel::pg::Pg> + Send + 'static>(
        &self,
        conn: &mut Conn,
        params: &[&dyn Param],
        key: Option<&EventKey>,
    ) -> Result<Vec<T>> {
        match key {
            Some(key) => conn.all(Statement(&self.of_key, &[params, &[key]].concat())).await,
            None => conn.all(Statement(&self.of_all, params)).await,
        }
    }
}

pub async fn by_idempotency_key(conn: &mut Conn, repository: &Repository, key: &str) -> Result<Option<Sequence>> {
    let scoped_key = format!("{repository}/{key}");
    let named = events::table.filter(
        events::scoped_idempotency_key
            .eq(&scoped_key)
            .or(events::scoped_idempotency_key.eq(erased_idempotency_key(&scoped_key).nullable())),
    );
    conn.optional(named.select(events::sequence)).await
}

pub async fn one(conn: &mut Conn, repository: &Repository, sequence: Sequence) -> Result<Option<FoundEvent>> {
    let row =
        events::table.find((repository, sequence)).select((EventRow::as_select(), events::scoped_idempotency_key));
    Ok(conn.optional(row).await?.map(|(event, scoped_key)| FoundEvent::new(event, scoped_key)))
}

pub async fn find(conn: &mut Conn, repository: &Repository, criteria: &Criteria<'_>, limit: Limit) -> Result<Matches> {
    static RANGE: LazyLock<KeyVariants> =
        LazyLock::new(|| KeyVariants::of(include_str!("search/range.sql"), "AND key = $6"));
    static MATCHES: LazyLock<KeyVariants> =
        LazyLock::new(|| KeyVariants::of(include_str!("search/matches.sql"), "AND key = $13"));

    let Criteria { after, mut through, key, action, project, artifact_id, contains, in_any_field } = *criteria;
    let pattern = contains.map(TextPattern::new);
    let like = pattern.as_ref().map(|pattern| &pattern.like);
    let regex = pattern.as_ref().and_then(|pattern| pattern.regex.as_ref());
    let in_field = contains.filter(|_| in_any_field).map(in_any_case);
    let whole_field = in_field.as_ref().map(|pattern| format!("^{pattern}$"));
    let must_scan = action.is_some() || project.is_some() || artifact_id.is_some() || contains.is_some();
    let mut found = Vec::<FoundEvent>::new();
    let mut scanned_events = 0;
    let mut scanned_bytes = 0;
    loop {
        let mut lowest = after;
        if must_scan {
            let events = (3 * scanned_events)
                .clamp(FIRST_RANGE_EVENTS, MAX_SCANNED_EVENTS / 4)
                .min(MAX_SCANNED_EVENTS - scanned_events);
            let bytes = if contains.is_some() { RANGE_BYTES } else { i64::MAX };
            let params: &[&dyn Param] = &[repository, &after, &through, &events, &bytes];
            let Some(range) = RANGE.run::<ScanRange>(conn, params, key).await?.pop() else { break };
            scanned_events += range.events;
            if contains.is_some() {
                scanned_bytes += range.bytes;
            }
            if range.events == events || range.bytes >= bytes {
                lowest = range.sequence.previous();
            }
        }
        // One event more than the page holds is read, to learn whether a next page exists.
        let taken: usize = found.iter().map(|it| it.event.content.weight()).sum();
        let events = signed(limit.events + 1 - found.len());
        let bytes = signed(limit.bytes.saturating_sub(taken).max(1));
        let params: &[&dyn Param] = &[
            repository,
            &lowest,
            &through,
            &events,
            &bytes,
            &action,
            &project,
            &artifact_id,
            &like,
            &in_field,
            &regex,
            &whole_field,
        ];
        let rows: Vec<MatchRow> = MATCHES.run(conn, params, key).await?;
        let is_full = rows.last().is_some_and(|last| last.fills_page) || found.len() + rows.len() > limit.events;
        found.extend(rows.into_iter().map(|row| FoundEvent::new(row.event, row.scoped_idempotency_key)));
        if is_full {
            found.truncate(limit.events);
            return Ok(Matches { reached: found.last().map(|last| last.event.sequence), found });
        }
        if lowest <= after {
            break;
        }
        if scanned_events >= MAX_SCANNED_EVENTS || scanned_bytes >= MAX_SCANNED_BYTES {
            return Ok(Matches { found, reached: Some(lowest.next()) });
        }
        through = lowest;
    }
    Ok(Matches { found, reached: None })
}
