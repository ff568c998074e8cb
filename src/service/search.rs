//! Finding events.

use super::error::Result;
use super::session::Session;
use super::types::{Change, EventQuery, List, PageSize};
use crate::model::event::MAX_FIELD_BYTES;
use crate::model::input::Invalid;
use crate::model::names::{Repository, Sequence};
use crate::model::search_text;
use crate::model::time::Timestamp;
use crate::model::token::Permission;
use crate::store::feed::read::{self, Limit};
use crate::store::feed::search::{self, Criteria, FoundEvent, Matches};

pub(super) fn check_period(since: Option<Timestamp>, until: Option<Timestamp>) -> Result<(), Invalid> {
    match since.zip(until) {
        Some((since, until)) if until < since => Err(Invalid::new("until", "must not be earlier than since")),
        _ => Ok(()),
    }
}

impl From<FoundEvent> for Change {
    fn from(FoundEvent { event, idempotency_key }: FoundEvent) -> Self {
        Self { idempotency_key, ..event.into() }
    }
}

impl Session {
    /// Finds events, newest first. The scan is bounded, so a page may be short or empty and still have a `next`.
    pub async fn find_events(&self, repository: &Repository, query: &EventQuery) -> Result<List<Change>> {
        self.search(repository, query, false).await
    }

    /// Like [`Self::find_events`], but `contains` also matches text in the detail, and the whole action, project or
    /// artifact id.
    pub async fn find_text(&self, repository: &Repository, query: &EventQuery) -> Result<List<Change>> {
        self.search(repository, query, true).await
    }

    async fn search(&self, repository: &Repository, query: &EventQuery, in_any_field: bool) -> Result<List<Change>> {
        self.require_in(Permission::Read, repository)?;
        check_period(query.since, query.until)?;
        search_text::check_length("contains", query.contains.as_deref().unwrap_or_default())?;
        if query.idempotency_key.as_ref().is_some_and(|key| key.len() > MAX_FIELD_BYTES) {
            let problem = format_args!("must be at most {MAX_FIELD_BYTES} bytes long");
            return Err(Invalid::new("idempotencyKey", problem).into());
        }
        let conn = &mut self.conn().await?;
        let extent = read::extent(conn, repository).await?;
        let mut after = extent.trimmed;
        let mut through = query.after.map_or(extent.head, Sequence::previous);
        if let Some(since) = query.since {
            after = after.max(read::last_before(conn, repository, since).await?);
        }
        if let Some(until) = query.until {
            through = through.min(read::last_before(conn, repository, until).await?);
        }
        if let Some(key) = &query.idempotency_key {
            let named = search::by_idempotency_key(conn, repository, key).await?.unwrap_or_default();
            after = after.max(named.previous());
            through = through.min(named);
        }
        let criteria = Criteria {
            after,
            through,
            key: query.key.as_ref(),
            action: query.action.as_ref(),
            project: query.project.as_deref(),
            artifact_id: query.artifact_id.as_deref(),
            contains: query.contains.as_deref(),
            in_any_field,
        };
        let limit = Limit { events: PageSize::or_default(query.limit), bytes: self.page_bytes() };
        let Matches { found, reached } = search::find(conn, repository, &criteria, limit).await?;
        Ok(List { items: found.into_iter().map(Change::from).collect(), next: reached.map(|last| last.to_string()) })
    }
}
