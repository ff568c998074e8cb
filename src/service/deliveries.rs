//! Reads one event, with its delivery state at each subscription.

use std::collections::{HashMap, HashSet};

use super::error::{Error, Result};
use super::feeds::gone;
use super::session::Session;
use super::types::{Change, Delivery, DeliveryPage, DeliveryState, EventDetails, NotSentCause};
use crate::model::event::Event;
use crate::model::names::{Repository, Sequence};
use crate::model::token::Permission;
use crate::schedule::StoredState;
use crate::store::Conn;
use crate::store::delivery::attempts::{self, EventHistory};
use crate::store::delivery::status::{self, Follower, Scope};
use crate::store::delivery::{parked, progress};
use crate::store::feed::{read, search};

const MAX_DELIVERIES: usize = 1000;
/// A page shows this many attempts, divided among its subscriptions.
const MAX_ATTEMPTS: usize = 2000;
const MAX_ATTEMPTS_OF_ONE: usize = 100;

/// What the database has recorded about one event at one subscription.
struct DeliveryRecord<'a> {
    follower: &'a Follower,
    stored: &'a StoredState,
    history: &'a EventHistory,
    is_parked: bool,
}

impl DeliveryRecord<'_> {
    fn has_succeeded(&self) -> bool {
        self.history.attempts.iter().any(|recorded| recorded.attempt.succeeded())
    }

    fn may_have_expired(&self, event: &Event) -> bool {
        !self.has_succeeded() && event.sequence <= self.follower.forgotten_through
    }

    /// Returns the event's delivery state, or the reason why it is not sent.
    fn classify(&self, event: &Event) -> Result<DeliveryState, NotSentCause> {
        let sequence = event.sequence;
        let content = &event.content;
        let is_done = self.stored.is_done(sequence, content.key.as_ref());
        let is_wanted = self.follower.rules.filter.wants(event);
        if self.has_succeeded() {
            Ok(DeliveryState::Delivered)
        } else if self.is_parked {
            Ok(DeliveryState::Parked)
        } else if is_wanted && !is_done {
            Ok(if self.stored.is_stuck_on(sequence) { DeliveryState::Failing } else { DeliveryState::Waiting })
        } else if sequence <= self.follower.started_after {
            Err(NotSentCause::BeforeSubscription)
        } else if self.may_have_expired(event) && (is_wanted || event.is_erased) {
            Err(NotSentCause::HistoryExpired)
        } else if event.is_erased {
            Err(NotSentCause::Erased)
        } else if is_wanted {
            Err(NotSentCause::Discarded)
        } else {
            Err(NotSentCause::Filtered)
        }
    }
}

impl Session {
    /// Returns the event alone. Its deliveries are only read if the feed no longer has it, to find a parked copy.
    pub async fn event(&self, repository: &Repository, sequence: Sequence) -> Result<Change> {
        self.require_in(Permission::Read, repository)?;
        let found = search::one(&mut self.conn().await?, repository, sequence).await?;
        match found {
            Some(found) => Ok(found.into()),
            None => Ok(self.event_details(repository, sequence, DeliveryPage::default()).await?.event),
        }
    }

    pub async fn event_details(
        &self,
        repository: &Repository,
        sequence: Sequence,
        page: DeliveryPage,
    ) -> Result<EventDetails> {
        self.require_in(Permission::Read, repository)?;
        let conn = &mut self.conn().await?;
        let scope = Scope { repository: Some(repository.clone()), ..self.scope() };
        let mut followers = status::followers(conn, &scope, page.after.as_ref(), MAX_DELIVERIES + 1).await?;
        let next = followers.get(MAX_DELIVERIES).and(followers.get(MAX_DELIVERIES - 1)).map(|it| it.id.to_string());
        followers.truncate(MAX_DELIVERIES);

        // An event moves from waiting to parked to delivered. These are read in the same order, so that an event that
        // moves between two queries is not missed.
        let unknown_versions = Vec::from_iter(followers.iter().map(|follower| (follower.key, None)));
        let mut stored = HashMap::<_, _>::from_iter(progress::load(conn, &unknown_versions).await?);
        let keys = Vec::from_iter(followers.iter().map(|follower| follower.key));
        let parked_by = HashSet::<_>::from_iter(parked::holders(conn, &keys, sequence).await?);
        let found = match (search::one(conn, repository, sequence).await?, parked_by.iter().next()) {
            (None, Some(key)) => parked::find(conn, *key, sequence)
                .await?
                .map(|event| search::FoundEvent { event, idempotency_key: None }),
            (found, _) => found,
        };
        let Some(found) = found else { return Err(missing_event_error(conn, repository, sequence).await) };
        let wanted = Vec::from_iter(followers.iter().map(|it| (it.key, it.rules.filter.wants(&found.event))));
        let most = (MAX_ATTEMPTS / keys.len().max(1)).min(MAX_ATTEMPTS_OF_ONE);
        let mut histories = attempts::of_event(conn, self.sealer_if_any(), &wanted, sequence, most).await?;

        let mut deliveries = Vec::new();
        for follower in followers {
            let Some(progress) = stored.remove(&follower.key).transpose()? else { continue };
            self.revisions.observe_name(&follower.id, follower.key);
            let history = histories.remove(&follower.key).unwrap_or_default();
            let is_parked = parked_by.contains(&follower.key);
            let record = DeliveryRecord { follower: &follower, stored: &progress.stored, history: &history, is_parked };
            let state = record.classify(&found.event);
            let history_expired = record.may_have_expired(&found.event);
            deliveries.push(Delivery {
                history_expired,
                state: state.unwrap_or(if history_expired { DeliveryState::Unknown } else { DeliveryState::NotSent }),
                cause: state.err(),
                attempts: history.attempts.into_iter().map(|recorded| self.attempt_view(recorded)).collect(),
                attempt_count: history.count,
                subscription: follower.id,
                name: follower.rules.name,
                subscription_state: follower.state,
            });
        }
        Ok(EventDetails { id: format!("{repository}:{sequence}"), event: Change::from(found), deliveries, next })
    }
}

/// Returns the error for an event that is not in the feed: `gone` if retention removed it, or else `not_found`.
pub(super) async fn missing_event_error(conn: &mut Conn, repository: &Repository, sequence: Sequence) -> Error {
    match read::extent(conn, repository).await {
        Ok(extent) if sequence > Sequence::ZERO && sequence <= extent.trimmed => gone(&extent).about("sequence"),
        Ok(_) => Error::not_found("event"),
        Err(error) => error.into(),
    }
}
