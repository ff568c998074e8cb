//! Publishing, and reading feeds.

use std::time::Duration;

use tokio::time::timeout;

use super::error::{Code, Error, Result};
use super::session::Session;
use super::types::{Change, Changes, List, PageSize, Receipt, Receipts, RepositoryPage, RepositoryView, SequencePage};
use crate::actors::WorkerError;
use crate::model::event::{self, Publication, RequestKey};
use crate::model::names::{Repository, Sequence};
use crate::model::time::Timestamp;
use crate::model::token::Permission;
use crate::store::Conn;
use crate::store::feed::read::{self, Extent, Head, Limit};
use crate::store::feed::sequencing::PublishResult;
use crate::store::feed::{repositories, search};

const SEQUENCER_TIMEOUT: Duration = Duration::from_secs(20);
const OTHER_CONTENT: &str = "idempotencyKey was already used for an event with other content";

/// Waits for the Sequencer's reply, and fails with `unavailable` if that takes too long.
pub(super) async fn await_sequencer<T>(answer: impl Future<Output = Result<T, WorkerError>>) -> Result<T> {
    let late = |_| Error::new(Code::Unavailable, "too many events are waiting for their sequence; try again");
    Ok(timeout(SEQUENCER_TIMEOUT, answer).await.map_err(late)??)
}

/// The error for a read of events that retention has removed.
pub(super) fn gone(extent: &Extent) -> Error {
    let left = extent.oldest.map_or("none is left".into(), |oldest| format!("the oldest that is left is {oldest}"));
    Error::new(Code::Gone, format_args!("the events up to {} are no longer kept; {left}", extent.trimmed))
        .about("after")
}

/// Returns the cursor from which to read the events published at or after `since`. Fails with `gone` if retention has
/// removed some of them.
pub(super) async fn cursor_before(conn: &mut Conn, repository: &Repository, since: Timestamp) -> Result<Sequence> {
    let extent = read::extent(conn, repository).await?;
    if let Some(last) = extent.trimmed_at.filter(|last| since <= *last) {
        let message = format_args!("the events up to {last} are no longer kept; give a later time");
        return Err(Error::new(Code::Gone, message).about("since"));
    }
    Ok(read::last_before(conn, repository, since).await?)
}

impl Session {
    pub fn may_publish_to(&self, repository: &Repository) -> Result<()> {
        self.require_in(Permission::Publish, repository)?;
        if repository.is_reserved() {
            let message = "the repository hookrail is reserved for notices; publish to another one";
            return Err(Error::new(Code::Forbidden, message));
        }
        Ok(())
    }

    /// Publishes the events. The flag is true if all of them were duplicates, so that nothing new was stored.
    pub async fn publish(&self, repository: Repository, publication: Publication) -> Result<(Receipts, bool)> {
        self.may_publish_to(&repository)?;
        let Publication { drafts, is_list, request_key } = publication;
        let conflict = |index: usize| {
            let message = match (&request_key, is_list) {
                (Some(_), _) => format!("{} was already used for a request with other content", RequestKey::HEADER),
                (None, true) => format!("event {}: {OTHER_CONTENT}", index + 1),
                (None, false) => OTHER_CONTENT.into(),
            };
            Error::new(Code::Conflict, message)
        };
        // An empty list has no event to carry the key to the Sequencer.
        if let Some(key) = request_key.as_ref().filter(|_| drafts.is_empty())
            && search::by_idempotency_key(&mut self.conn().await?, &repository, &key.of_event(1)).await?.is_some()
        {
            return Err(conflict(0));
        }
        let (drafts, indexes) = event::deduplicate(drafts).map_err(conflict)?;
        match await_sequencer(self.service.system.publish(repository.clone(), drafts)).await? {
            PublishResult::Conflict(distinct) => {
                Err(conflict(indexes.iter().position(|index| *index == distinct).unwrap_or(0)))
            }
            PublishResult::Accepted { sequences, any_new } => {
                let receipt =
                    |sequence: &Sequence| Receipt { id: format!("{repository}:{sequence}"), sequence: *sequence };
                let items = Vec::from_iter(indexes.iter().filter_map(|index| sequences.get(*index)).map(receipt));
                let (id, sequence) = items.last().map(|last| (last.id.clone(), last.sequence)).unzip();
                Ok((Receipts { id, sequence, items: is_list.then_some(items) }, !any_new && !indexes.is_empty()))
            }
        }
    }

    pub async fn changes(&self, repository: &Repository, page: SequencePage) -> Result<Changes> {
        self.require_in(Permission::Read, repository)?;
        let conn = &mut self.conn().await?;
        let after = page.after.unwrap_or_default();
        let limit = Limit { events: PageSize::or_default(page.limit), bytes: self.page_bytes() };
        // The extent is read after the events, so that a concurrent retention run gives `gone` and not a silent gap.
        let mut events = read::unerased_page(conn, repository, after, limit).await?;
        let extent = read::extent(conn, repository).await?;
        if after < extent.trimmed {
            if !extent.erased {
                return Err(gone(&extent));
            }
            events = read::unerased_page(conn, repository, extent.trimmed, limit).await?;
        }
        let last = events.last().map(|event| event.sequence);
        let head = extent.head.max(last.unwrap_or_default());
        Ok(Changes {
            items: events.into_iter().map(Change::from).collect(),
            head,
            next: last.filter(|last| *last < head),
        })
    }

    /// Whether the repository exists, which it does once an event, a subscription or a token has named it.
    pub async fn has_repository(&self, repository: &Repository) -> Result<bool> {
        self.require_in(Permission::Read, repository)?;
        Ok(self.caller.repository.is_some() || repositories::exists(&mut self.conn().await?, repository).await?)
    }

    pub async fn has_projects(&self, repository: &Repository) -> Result<bool> {
        self.require_in(Permission::Read, repository)?;
        Ok(read::has_projects(&mut self.conn().await?, repository).await?)
    }

    pub async fn repositories(&self, RepositoryPage { after, limit }: RepositoryPage) -> Result<List<RepositoryView>> {
        self.require(Permission::Read)?;
        let limit = PageSize::or_default(limit);
        let conn = &mut self.conn().await?;
        let found = match &self.caller.repository {
            Some(own) if after.as_ref().is_some_and(|after| after >= own) => Vec::new(),
            Some(own) => vec![Head { repository: own.clone(), head: read::extent(conn, own).await?.head }],
            None => repositories::list(conn, after.as_ref(), limit + 1).await?,
        };
        let items =
            found.into_iter().map(|Head { repository, head }| RepositoryView { name: repository, head }).collect();
        Ok(List::page(items, limit, |repository| repository.name.to_string()))
    }
}
