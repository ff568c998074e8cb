//! A DeliveryActor's database reads and saves. A read is retried until it succeeds.

use std::future::ready;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::Either;
use tokio::time::sleep;

use super::owned_subscription::{Backoff, OwnedSubscription};
use crate::actors::error::WorkerError;
use crate::actors::feed::MEMORY_RETRY_DELAY;
use crate::actors::messages::{FeedMessage, Load, PageRequest, RecorderMessage, SaveRequest};
use crate::clock;
use crate::model::event::{self, Event};
use crate::model::names::Sequence;
use crate::model::notice::Notice;
use crate::model::page::NextPage;
use crate::model::shares::Headroom;
use crate::model::subscription::Subscription;
use crate::schedule::{CommandEvents, ErasureCheck, ErasureFindings, LaneRead, Loaded, Save, Version};
use crate::store::delivery::commands;
use crate::store::delivery::saves::KeyedSave;
use crate::store::feed::{erasure, read};
use crate::store::{self, Conn, Pool};

/// How many bytes of a bulk command's events are read ahead.
const COMMAND_BYTES: usize = 256 << 10;

async fn retry_until_ok<T>(
    owned: &OwnedSubscription,
    mut backoff: Backoff,
    work: impl AsyncFn() -> Result<T, WorkerError>,
) -> T {
    loop {
        match work().await {
            Ok(result) => return result,
            Err(error) => Box::pin(sleep(backoff.failed(owned, &error))).await,
        }
    }
}

async fn query<T>(owned: &OwnedSubscription, pool: &Pool, query: impl AsyncFn(&mut Conn) -> store::Result<T>) -> T {
    retry_until_ok(owned, Backoff::default(), async || {
        owned.share.use_database(pool, async |conn| Ok(query(conn).await?)).await
    })
    .await
}

/// Returns `None` if the subscription was deleted, or has another owner.
pub async fn load(owned: &OwnedSubscription, known: Option<(Version, Arc<Subscription>)>) -> Option<Loaded> {
    let OwnedSubscription { key, id, repository, .. } = owned;
    let system = &owned.context.system;
    let (version, known) = known.unzip();
    retry_until_ok(owned, Backoff::default(), async || {
        let found =
            system.recorder.ask(|reply| RecorderMessage::Load(Load { key: *key, known: version, reply })).await?;
        let Some(found) = found.map(|found| *found).filter(|found| found.owner == Some(system.worker)) else {
            return Ok(None);
        };
        let current = match found.definition {
            Some(definition) => Some(Arc::new(definition.open(system.sealer.as_ref(), id, repository)?)),
            None => system.declared().subscriptions.get(key).cloned(),
        };
        // An unchanged subscription keeps its `Arc`, because open connections are reused only while that pointer stays
        // the same.
        let subscription = current.filter(|current| Some(current) != known.as_ref()).or(known.clone());
        Ok(subscription.map(|subscription| Loaded { stored: found.stored, subscription }))
    })
    .await
}

/// Waits until the feed has events after `after`. It may also return `None`, and the caller then asks again.
///
/// Every idle subscription holds this future, so the rarely used retry path is boxed to keep it small.
pub fn next_page(
    owned: Rc<OwnedSubscription>,
    after: Sequence,
    last_erasure: i64,
) -> impl Future<Output = Option<NextPage>> {
    let ask = move |it: &OwnedSubscription, wait| {
        let key = it.key;
        let repository = it.repository.clone();
        let memory = it.share.memory.clone();
        let request = PageRequest { key, repository, after, last_erasure, wait, memory };
        it.context.system.feed.ask(|reply| FeedMessage::Next(request, reply))
    };
    ask(&owned, true).then(move |answer| match answer {
        Ok(next) => Either::Left(ready(next)),
        // The retry does not wait for new events, because only a reply can clear the health mark.
        Err(error) => Either::Right(Box::pin(async move {
            let mut backoff = Backoff::default();
            sleep(backoff.failed(&owned, &error)).await;
            retry_until_ok(&owned, backoff, async || ask(&owned, false).await).await
        })),
    })
}

/// Reads the events that were still open at the last save. They may total 16 MiB and are needed all at once, so this
/// waits until the repository has memory left.
pub async fn open_events(owned: &OwnedSubscription, sequences: &[Sequence]) -> Vec<Event> {
    let pool = &owned.context.system.pools.feed;
    let share = &owned.share;
    let read = async |conn: &mut Conn| match share.memory.headroom() {
        Headroom::None => Ok(None),
        _ => read::pick(conn, &owned.repository, sequences).await.map(Some),
    };
    let _turn = share.large_read.lock().await;
    loop {
        if let Some(events) = query(owned, pool, &read).await {
            event::charge(&events, &owned.share.memory);
            return events;
        }
        sleep(MEMORY_RETRY_DELAY).await;
    }
}

pub async fn lane_page(owned: &OwnedSubscription, read: &LaneRead) -> (Vec<Event>, Sequence) {
    let pool = &owned.context.system.pools.feed;
    let page = query(owned, pool, async |conn| read::lane_page(conn, &owned.repository, read).await).await;
    event::charge(&page.0, &owned.share.memory);
    page
}

pub async fn check_erasure(owned: &OwnedSubscription, asked: &ErasureCheck) -> ErasureFindings {
    if asked.held.is_empty() && asked.unread_ranges.is_empty() {
        return ErasureFindings::default();
    }
    let OwnedSubscription { key, repository, .. } = owned;
    let pool = &owned.context.system.pools.feed;
    query(owned, pool, async |conn| erasure::check(conn, *key, repository, asked).await).await
}

pub async fn next_command(owned: &OwnedSubscription, subscription: &Subscription) -> Option<Box<CommandEvents>> {
    let pool = &owned.context.system.pools.shared;
    let bytes = if owned.share.memory.headroom() == Headroom::Plenty { COMMAND_BYTES } else { 1 };
    let read = async |conn: &mut Conn| commands::next(conn, owned.key, subscription, bytes, clock::now()).await;
    let (command, events) = query(owned, pool, read).await?;
    event::charge(&events, &owned.share.memory);
    Some(Box::new(CommandEvents { command, events: events.into() }))
}

/// Saves progress, and returns whether the version that it was based on was still current.
pub async fn save(
    owned: &OwnedSubscription,
    save: Arc<Save>,
    subscription: &Subscription,
    has_more: bool,
) -> Result<bool, WorkerError> {
    let next_in = save.records.last().filter(|_| has_more).map(|record| record.attempt.duration);
    let notice = disabled_notice(owned, &save, subscription);
    let has_notice = notice.is_some();
    // A save with effects takes a connection for itself, which counts against the repository's share.
    let _turn = if save.has_effects() { Box::pin(owned.share.database_turn()).await } else { None };
    let keyed = KeyedSave { key: owned.key, repository: owned.repository.clone(), save, notice };
    let recorder = &owned.context.system.recorder;
    let result = recorder.ask(|reply| RecorderMessage::Save(SaveRequest { keyed, next_in, reply })).await?;
    if let Some(time) = result.transaction_time {
        owned.share.charge_statement(time);
    }
    if result.is_saved && has_notice {
        owned.noticed_at.set(Some(Instant::now()));
    }
    Ok(result.is_saved)
}

/// Returns the notice for a save that disables the subscription. Notices about a tenant's subscription are
/// rate-limited, so that a tenant who keeps re-enabling it cannot bury other notices.
fn disabled_notice(owned: &OwnedSubscription, save: &Save, subscription: &Subscription) -> Option<Box<Notice>> {
    if !save.new_records().any(|record| record.disables) {
        return None;
    }
    let interval = owned.context.system.settings.alert_after.0;
    if subscription.endpoint.tenant_url && owned.noticed_at.get().is_some_and(|at| at.elapsed() < interval) {
        return None;
    }
    Some(Box::new(Notice {
        subscription: owned.id.clone(),
        repository: owned.repository.clone(),
        error_code: save.progress.failure.as_ref().map(|failure| failure.code),
        failing_since: save.progress.unsuccessful_since,
        name: subscription.rules.name.clone(),
        origin: Some(subscription.endpoint.url.origin().to_owned()),
    }))
}
