//! The FeedActor reads each page of a feed once, and shares it among all subscriptions to that feed. A subscription
//! that is up to date waits here without costing a query, because the sequencer announces new events.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};

use super::address::Reply;
use super::crash;
use super::error::WorkerError;
use super::kind::ActorKind;
use super::messages::{FeedMessage, PageRequest};
use super::system::System;
use crate::model::event::{self, Event};
use crate::model::names::{Repository, Sequence};
use crate::model::page::{NextPage, Page};
use crate::model::shares::{Account, Headroom};
use crate::store::feed::read::{self, Limit};
use crate::store::{Pool, SubscriptionKey};

const CACHE_BYTES: usize = 8 << 20;
/// The bounds of a page's size, which depends on how much memory its repository has left.
const SMALLEST_PAGE: usize = 4 << 10;
const LARGEST_PAGE: usize = 512 << 10;
/// A page is sized so that this many would fit in what its repository has left.
const PAGES_IN_SPARE_MEMORY: usize = 32;
/// A page has no more events than would fill it at this size.
const SMALL_EVENT_BYTES: usize = 512;
/// When a repository has no memory left, its page requests are answered with `None` after this delay, and are then
/// repeated.
pub const MEMORY_RETRY_DELAY: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

struct Waiter {
    wait: bool,
    reply: Reply<Option<NextPage>>,
}

struct Feed {
    memory: Account,
    /// The feed's last sequence, or `None` until it has been looked up.
    head: Option<Sequence>,
    /// The highest head that the sequencer has announced, which may be newer than the result of a lookup.
    announced: Sequence,
    /// The count of subscription changes that was announced with that head.
    change_count: i64,
    /// The latest erasure that a subscription has reported. Every cached page was read after it.
    last_erasure: i64,
    /// The cached pages, keyed by the last sequence that each covers.
    pages: BTreeMap<Sequence, Arc<Page>>,
    /// The pending requests, keyed by position and subscription. A subscription's new request replaces its earlier one
    /// at that position.
    waiters: BTreeMap<(Sequence, SubscriptionKey), Waiter>,
    /// The positions for which a read is queued or running.
    reading: HashSet<Sequence>,
    /// The positions whose read has not started yet.
    to_read: VecDeque<Sequence>,
}

impl Feed {
    fn new(memory: Account) -> Self {
        Self {
            memory,
            head: None,
            announced: Sequence::ZERO,
            change_count: 0,
            last_erasure: 0,
            pages: BTreeMap::new(),
            waiters: BTreeMap::new(),
            reading: HashSet::new(),
            to_read: VecDeque::new(),
        }
    }

    fn found(&self, page: &Arc<Page>, last_erasure: i64) -> NextPage {
        let change_count = if page.through <= self.announced { self.change_count } else { i64::MAX };
        let head = self.head.unwrap_or(page.through);
        NextPage { page: page.clone(), head, change_count, last_erasure, read_time: Duration::ZERO }
    }

    /// Returns the first position, from `from` on, at which a request is waiting.
    fn next_waiting_position(&self, from: Sequence) -> Option<Sequence> {
        self.waiters.range((from, SubscriptionKey::BEFORE_ALL)..).next().map(|((position, _), _)| *position)
    }

    fn take_waiters(&mut self, positions: Range<Sequence>) -> Vec<Waiter> {
        let range = (positions.start, SubscriptionKey::BEFORE_ALL)..(positions.end, SubscriptionKey::BEFORE_ALL);
        self.waiters.extract_if(range, |_, _| true).map(|(_, waiter)| waiter).collect()
    }

    /// Returns the size for the next page, or `None` if the repository has no memory left. Pages shrink as memory
    /// fills, so that many backlogs fit at once.
    fn page_bytes(&mut self) -> Option<usize> {
        if self.memory.headroom() == Headroom::None {
            self.pages.clear();
        }
        match self.memory.headroom() {
            Headroom::Plenty => Some((self.memory.spare() / PAGES_IN_SPARE_MEMORY).clamp(SMALLEST_PAGE, LARGEST_PAGE)),
            Headroom::Little => Some(SMALLEST_PAGE),
            Headroom::None => None,
        }
    }
}

pub struct FeedActor {
    pool: Pool,
    feeds: HashMap<Repository, Box<Feed>>,
    /// The cached pages, oldest first, with their sizes.
    cached: VecDeque<(Repository, Sequence, usize)>,
    cached_bytes: usize,
    to_look_up: Vec<Repository>,
    /// The feeds that have pages to read. They take turns, a page at a time.
    to_read: VecDeque<Repository>,
    running_queries: usize,
    /// Requests that cannot be served now, because their repository has no memory left.
    deferred: Vec<Waiter>,
    /// Counts restarts of the database. The result of a query that began before the latest restart is dropped.
    generation: u64,
}

impl Actor for FeedActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(SWEEP_INTERVAL, |this, _| this.sweep());
    }
}

impl Handler<FeedMessage> for FeedActor {
    type Result = ();

    fn handle(&mut self, message: FeedMessage, ctx: &mut Context<Self>) {
        match message {
            FeedMessage::Next(request, reply) => self.handle_request(request, reply),
            FeedMessage::HeadsMoved { heads, appended, change_count } => {
                self.cache_appended(appended, change_count);
                for (repository, head) in heads {
                    if let Some(feed) = self.feeds.get_mut(&repository) {
                        feed.announced = feed.announced.max(head);
                        feed.change_count = change_count;
                        feed.head = feed.head.map(|known| known.max(head));
                        self.serve(&repository, Sequence::ZERO..head);
                    }
                }
            }
            FeedMessage::DatabaseRestarted => {
                self.generation += 1;
                self.to_look_up.clear();
                self.to_read.clear();
                self.cached.clear();
                self.cached_bytes = 0;
                answer(self.feeds.drain().flat_map(|(_, feed)| feed.waiters.into_values()), &Ok(None));
            }
        }
        self.query(ctx);
    }
}

fn answer(waiters: impl IntoIterator<Item = Waiter>, answer: &Result<Option<NextPage>, WorkerError>) {
    for waiter in waiters {
        _ = waiter.reply.send(answer.clone());
    }
}

impl FeedActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self {
            pool: system.pools.feed.clone(),
            feeds: HashMap::new(),
            cached: VecDeque::new(),
            cached_bytes: 0,
            to_look_up: Vec::new(),
            to_read: VecDeque::new(),
            running_queries: 0,
            deferred: Vec::new(),
            generation: 0,
        }
    }

    fn handle_request(
        &mut self,
        PageRequest { key, repository, after, last_erasure, wait, memory }: PageRequest,
        reply: Reply<Option<NextPage>>,
    ) {
        crash::point(ActorKind::Feed);
        let feed = match self.feeds.entry(repository.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                self.to_look_up.push(repository.clone());
                unknown.insert(Box::new(Feed::new(memory.clone())))
            }
        };
        // The account is replaced, because a repository gets a new one after all its subscriptions have stopped.
        feed.memory = memory;
        if last_erasure > feed.last_erasure {
            feed.last_erasure = last_erasure;
            feed.pages.clear();
        }
        if !wait && feed.head.is_some_and(|head| head <= after) {
            _ = reply.send(Ok(None));
            return;
        }
        feed.waiters.insert((after, key), Waiter { wait, reply });
        self.serve(&repository, after..after.next());
    }

    /// Answers the requests waiting at these positions from the cache, or queues reads of the pages that they need.
    fn serve(&mut self, repository: &Repository, positions: Range<Sequence>) {
        let Some(feed) = self.feeds.get_mut(repository) else { return };
        let Some(head) = feed.head else { return };
        let mut from = positions.start;
        while let Some(after) = feed.next_waiting_position(from).filter(|after| *after < positions.end.min(head)) {
            from = after.next();
            let cached = feed.pages.range(after..).map(|(_, page)| page).find(|page| page.through > after);
            if let Some(page) = cached.filter(|page| page.after <= after) {
                let found = feed.found(page, feed.last_erasure);
                answer(feed.take_waiters(after..from), &Ok(Some(found)));
            } else if feed.reading.insert(after) {
                if feed.to_read.is_empty() {
                    self.to_read.push_back(repository.clone());
                }
                feed.to_read.push_back(after);
            }
        }
    }

    /// Starts queued head lookups and page reads while the pool has free connections.
    fn query(&mut self, ctx: &mut Context<Self>) {
        while self.running_queries < self.pool.capacity() {
            if !self.to_look_up.is_empty() {
                self.look_up_heads(ctx);
            } else if let Some(repository) = self.to_read.pop_front() {
                self.read(repository, ctx);
            } else {
                break;
            }
        }
        if !self.deferred.is_empty() {
            let waiters = std::mem::take(&mut self.deferred);
            ctx.run_later(MEMORY_RETRY_DELAY, |_, _| answer(waiters, &Ok(None)));
        }
    }

    fn spawn_query<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        query: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        let generation = self.generation;
        self.running_queries += 1;
        ctx.spawn(query.into_actor(self).map(move |result, this, ctx| {
            this.running_queries -= 1;
            if this.generation == generation {
                then(this, result);
            }
            this.query(ctx);
        }));
    }

    fn look_up_heads(&mut self, ctx: &mut Context<Self>) {
        let pool = self.pool.clone();
        let names = std::mem::take(&mut self.to_look_up);
        let query = async move {
            let heads = async { read::heads(&mut pool.get().await?, &names).await }.await;
            (heads, names)
        };
        self.spawn_query(ctx, query, |this, (heads, names)| match heads {
            Ok(heads) => {
                for (repository, head) in names.iter().zip(heads) {
                    this.set_head(repository, head);
                }
            }
            Err(error) => {
                let failure = Err(error.into());
                for repository in &names {
                    if let Some(feed) = this.feeds.remove(repository) {
                        answer(feed.waiters.into_values(), &failure);
                    }
                }
            }
        });
    }

    fn set_head(&mut self, repository: &Repository, head: Sequence) {
        let Some(feed) = self.feeds.get_mut(repository) else { return };
        let head = head.max(feed.announced);
        feed.head = Some(head);
        let not_waiting = feed.waiters.extract_if((head, SubscriptionKey::BEFORE_ALL).., |_, waiter| !waiter.wait);
        answer(not_waiting.map(|(_, waiter)| waiter), &Ok(None));
        self.serve(repository, Sequence::ZERO..head);
    }

    fn read(&mut self, repository: Repository, ctx: &mut Context<Self>) {
        let Some(feed) = self.feeds.get_mut(&repository) else { return };
        let Some(after) = feed.to_read.pop_front() else { return };
        if !feed.to_read.is_empty() {
            self.to_read.push_back(repository.clone());
        }
        // Another page may have answered the requests since this read was queued.
        if feed.next_waiting_position(after) != Some(after) {
            feed.reading.remove(&after);
            return;
        }
        let Some(bytes) = feed.page_bytes() else {
            feed.reading.remove(&after);
            self.deferred.extend(feed.take_waiters(after..after.next()));
            return;
        };
        let last_erasure = feed.last_erasure;
        let pool = self.pool.clone();
        let name = repository.clone();
        let query = async move {
            let conn = &mut pool.get().await?;
            let began = Instant::now();
            let found = read::next_page(conn, &name, after, Limit { events: bytes / SMALL_EVENT_BYTES, bytes }).await?;
            Ok::<_, WorkerError>((found, began.elapsed()))
        };
        self.spawn_query(ctx, query, move |this, found| {
            let Some(feed) = this.feeds.get_mut(&repository) else { return };
            feed.reading.remove(&after);
            let ((events, through), time) = match found {
                Ok(found) => found,
                Err(error) => return answer(feed.take_waiters(after..after.next()), &Err(error)),
            };
            event::charge(&events, &feed.memory);
            let page = Page::new(after, through, events);
            let waiters = feed.take_waiters(after..through);
            feed.head = feed.head.max(Some(through));
            let read_time = time.div_f64(waiters.len().max(1) as f64);
            answer(waiters, &Ok(Some(NextPage { read_time, ..feed.found(&page, last_erasure) })));
            this.cache(repository, page, last_erasure);
        });
    }

    /// Caches events that this worker has just appended, so that they need not be read back. One sequencer step gives a
    /// feed's events consecutive sequences, so they form a page. A page that would be too large is not cached.
    fn cache_appended(&mut self, appended: Vec<(Repository, Event)>, change_count: i64) {
        let mut by_feed = HashMap::<_, Vec<_>>::new();
        for (repository, event) in appended.into_iter().filter(|(repository, _)| self.feeds.contains_key(repository)) {
            by_feed.entry(repository).or_default().push(event);
        }
        for (repository, events) in by_feed {
            let Some(feed) = self.feeds.get_mut(&repository) else { continue };
            let Some((first, last)) = events.first().zip(events.last()) else { continue };
            let Some(page_bytes) = feed.page_bytes() else { continue };
            let bytes: usize = events.iter().map(|event| event.content.weight()).sum();
            if bytes <= 2 * page_bytes {
                event::charge(&events, &feed.memory);
                self.cache(repository, Page::new(first.sequence.previous(), last.sequence, events), change_count);
            }
        }
    }

    /// Caches a page that reflects all erasures up to the change count `as_of`, unless a later erasure is known.
    fn cache(&mut self, repository: Repository, page: Arc<Page>, as_of: i64) {
        let Some(feed) = self.feeds.get_mut(&repository).filter(|feed| feed.last_erasure <= as_of) else { return };
        self.cached_bytes += page.bytes;
        self.cached.push_back((repository, page.through, page.bytes));
        feed.pages.insert(page.through, page);
        self.evict(CACHE_BYTES);
    }

    fn evict(&mut self, keep_bytes: usize) {
        while self.cached_bytes >= keep_bytes
            && let Some((repository, through, bytes)) = self.cached.pop_front()
        {
            self.cached_bytes -= bytes;
            if let Some(feed) = self.feeds.get_mut(&repository) {
                feed.pages.remove(&through);
            }
        }
    }

    /// Empties the cache, and forgets each feed that has no waiting request and no running query.
    fn sweep(&mut self) {
        self.evict(0);
        self.feeds.retain(|_, feed| {
            feed.waiters.retain(|_, waiter| !waiter.reply.is_closed());
            feed.head.is_none() || !feed.reading.is_empty() || !feed.waiters.is_empty()
        });
    }
}
