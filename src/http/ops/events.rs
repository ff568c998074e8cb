//! Publishing, reading feeds, and erasing them.

use std::time::Duration;

use actix_web::{HttpRequest, web};
use tokio::time::{sleep, timeout};

use super::Session;
use crate::actors::Trouble;
use crate::http::error::{ApiError, Code, Result};
use crate::http::service::TOKEN_MEMORY;
use crate::http::wire::{Change, Changes, List, Receipt, Receipts, RepositoryView};
use crate::model::event::{self, Draft, MAX_REQUEST_EVENTS};
use crate::model::fields::{Invalid, Value};
use crate::model::names::{Action, Repository, Sequence};
use crate::model::token::Right;
use crate::store::feed::{self, Extent, Head, Limit};
use crate::store::repositories::{self, Erasure};
use crate::store::sequencing::Placement;
use crate::store::{self, retention};

pub(super) const PAGE_BYTES: usize = 4 << 20;
const SEQUENCER_PATIENCE: Duration = Duration::from_secs(20);

pub(super) async fn sequenced<T>(answer: impl Future<Output = Result<T, Trouble>>) -> Result<T> {
    let late = |_| ApiError::new(Code::Unavailable, "too many events are waiting for their sequence; try again");
    Ok(timeout(SEQUENCER_PATIENCE, answer).await.map_err(late)??)
}

pub(super) fn gone(extent: &Extent) -> ApiError {
    let left = extent.oldest.map_or("none is left".into(), |oldest| format!("the oldest that is left is {oldest}"));
    ApiError::new(Code::Gone, format_args!("the events up to {} are no longer kept; {left}", extent.trimmed))
        .about("after")
}

/// The drafts, and whether they came as a list.
fn read_drafts(text: &str) -> Result<(Vec<Draft>, bool), Invalid> {
    let body = Value::document(text)?;
    if !body.is_list() {
        return Ok((vec![Draft::read(&body)?], false));
    }
    if body.count() > MAX_REQUEST_EVENTS {
        return Err(Invalid::too_large(
            "",
            format_args!("the request is over the limit of {MAX_REQUEST_EVENTS} events"),
        ));
    }
    let numbered = |(item, number): (Value, usize)| {
        Draft::read(&item).map_err(|invalid| Invalid {
            field: String::new(),
            problem: format!("event {number}: {invalid}"),
            ..invalid
        })
    };
    Ok((body.list()?.zip(1..).map(numbered).collect::<Result<_, _>>()?, true))
}

impl Session {
    /// Also says whether it was only a repeat.
    pub async fn publish(
        &self,
        repository: Repository,
        request: &HttpRequest,
        payload: web::Payload,
    ) -> Result<(Receipts, bool)> {
        self.require_in(Right::Publish, &repository)?;
        if repository.is_reserved() {
            return Err(ApiError::new(Code::Forbidden, "the repository hookrail is reserved for notices"));
        }
        let mut body = self.service.publishes.read(request, payload).await?;
        let (drafts, is_list) = read_drafts(&body.text()?)?;
        body.discard();
        let conflict = |index: usize| {
            let which = if is_list { format!("event {}: ", index + 1) } else { String::new() };
            ApiError::new(
                Code::Conflict,
                format_args!("{which}idempotencyKey was already used for an event with other content"),
            )
        };
        let (drafts, places) = event::deduplicate(drafts).map_err(conflict)?;
        match sequenced(self.service.system.publish(repository.clone(), drafts)).await? {
            Placement::Conflict(distinct) => {
                Err(conflict(places.iter().position(|place| *place == distinct).unwrap_or(0)))
            }
            Placement::Accepted { sequences, any_new } => {
                let receipt =
                    |sequence: &Sequence| Receipt { id: format!("{repository}:{sequence}"), sequence: *sequence };
                let mut items = Vec::from_iter(places.iter().filter_map(|place| sequences.get(*place)).map(receipt));
                let only = items.pop_if(|_| !is_list);
                Ok((only.map_or(Receipts::Several { items }, Receipts::One), !any_new && !places.is_empty()))
            }
        }
    }

    pub async fn changes(&self, repository: &Repository, after: Sequence, limit: usize) -> Result<Changes> {
        self.require_in(Right::Read, repository)?;
        let conn = &mut self.conn().await?;
        // The extent is read second, so that what retention took meanwhile is not a silent gap.
        let mut events = feed::page(conn, repository, after, Limit { events: limit, bytes: PAGE_BYTES }).await?;
        let extent = feed::extent(conn, repository).await?;
        if after < extent.trimmed {
            if !extent.erased {
                return Err(gone(&extent));
            }
            events = feed::page(conn, repository, extent.trimmed, Limit { events: limit, bytes: PAGE_BYTES }).await?;
        }
        let last = events.last().map(|event| event.sequence);
        let head = extent.head.max(last.unwrap_or_default());
        Ok(Changes {
            items: events.into_iter().map(Change::from).collect(),
            head,
            next: last.filter(|last| *last < head),
        })
    }

    /// The last `count` events before `before`, newest first. `next` is where older ones end.
    pub async fn latest(&self, repository: &Repository, before: Option<Sequence>, count: usize) -> Result<Changes> {
        self.require_in(Right::Read, repository)?;
        let conn = &mut self.conn().await?;
        let extent = feed::extent(conn, repository).await?;
        let through = before.map_or(extent.head, Sequence::previous);
        let after = feed::step_back(conn, repository, through, count).await?.max(extent.trimmed);
        let events = feed::page(conn, repository, after, Limit { events: count, bytes: usize::MAX }).await?;
        let items =
            Vec::from_iter(events.into_iter().rev().filter(|event| event.sequence <= through).map(Change::from));
        let next = items.last().map(|last| last.sequence).filter(|last| Some(*last) != extent.oldest);
        Ok(Changes { items, head: extent.head, next })
    }

    pub async fn recent_actions(&self, repository: &Repository) -> Result<Vec<Action>> {
        self.require_in(Right::Read, repository)?;
        Ok(feed::recent_actions(&mut self.conn().await?, repository).await?)
    }

    pub async fn repositories(&self, after: Option<Repository>, limit: usize) -> Result<List<RepositoryView>> {
        self.require(Right::Read)?;
        let conn = &mut self.conn().await?;
        let found = match &self.caller.repository {
            Some(own) if after.as_ref().is_some_and(|after| after >= own) => Vec::new(),
            Some(own) => vec![Head { repository: own.clone(), head: feed::extent(conn, own).await?.head }],
            None => repositories::list(conn, after.as_ref(), limit + 1).await?,
        };
        let items =
            found.into_iter().map(|Head { repository, head }| RepositoryView { name: repository, head }).collect();
        Ok(List::page(items, limit, |repository| repository.name.to_string()))
    }

    pub async fn erase(&self, repository: &Repository) -> Result<()> {
        self.require(Right::Administer)?;
        sequenced(self.service.system.flush([repository.clone()])).await?;
        let conn = &mut self.conn().await?;
        let keys = match store::manage(conn, async |conn| repositories::erase(conn, repository).await).await? {
            Erasure::Begun(keys) => keys,
            Erasure::Refused(id) => {
                let message = format_args!("the subscription file declares {id} on this repository; detach it first");
                return Err(ApiError::new(Code::Conflict, message));
            }
        };
        for key in keys {
            retention::erase_attempts(conn, key).await?;
        }
        retention::finish_erasing(conn, Some(repository)).await?;
        sleep(TOKEN_MEMORY).await;
        Ok(())
    }
}
