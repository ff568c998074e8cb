//! Reads each part of a feed once, for all the subscriptions that follow it. One that is up to date
//! waits here and costs no query: the sequencer says when a head moves.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};

use super::address::Reply;
use super::crash;
use super::kind::ActorKind;
use super::messages::{FeedMessage, PageRequest};
use super::system::System;
use super::trouble::Trouble;
use crate::model::event::Event;
use crate::model::names::{Repository, Sequence};
use crate::model::page::{NextPage, Page};
use crate::store::feed::{self, Limit};
use crate::store::{Pool, SubscriptionKey};

const CACHE_BYTES: usize = 8 << 20;
/// Pages get smaller as those in use near this, so that many backlogs at once still fit.
const PAGES_BYTES: usize = 32 << 20;
const SWEEP: Duration = Duration::from_secs(10);

struct Waiter {
    wait: bool,
    reply: Reply<Option<NextPage>>,
}

#[derive(Default)]
struct Feed {
    /// `None` until it has been looked up.
    head: Option<Sequence>,
    /// The highest head that has been announced, which may be newer than a lookup's answer.
    announced: Sequence,
    /// The count of changes that came with it.
    change_count: i64,
    /// The last erasure that a subscription has told of. No cached page was read before it.
    last_erasure: i64,
    /// The cached pages, by their `through`.
    pages: BTreeMap<Sequence, Arc<Page>>,
    waiters: BTreeMap<Sequence, HashMap<SubscriptionKey, Waiter>>,
    reading: HashSet<Sequence>,
}

impl Feed {
    fn found(&self, page: &Arc<Page>, last_erasure: i64) -> Result<Option<NextPage>, Trouble> {
        let change_count = if page.through <= self.announced { self.change_count } else { i64::MAX };
        Ok(Some(NextPage { page: page.clone(), head: self.head.unwrap_or(page.through), change_count, last_erasure }))
    }
}

pub struct FeedActor {
    system: Arc<System>,
    pool: Pool,
    feeds: HashMap<Repository, Feed>,
    /// The cached pages, oldest first, with their sizes.
    cached: VecDeque<(Repository, Sequence, usize)>,
    cached_bytes: usize,
    to_look_up: Vec<Repository>,
    to_read: VecDeque<(Repository, Sequence)>,
    running: usize,
    /// Answers to queries from before the last restart of the database are dropped.
    era: u64,
}

impl Actor for FeedActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.run_interval(SWEEP, |this, _| this.sweep());
    }
}

impl Handler<FeedMessage> for FeedActor {
    type Result = ();

    fn handle(&mut self, message: FeedMessage, ctx: &mut Context<Self>) {
        match message {
            FeedMessage::Next(request, reply) => self.take_request(request, reply),
            FeedMessage::HeadsMoved { heads, appended, change_count } => {
                self.take_in(appended, change_count);
                for (repository, head) in heads {
                    if let Some(feed) = self.feeds.get_mut(&repository) {
                        (feed.announced, feed.change_count) = (feed.announced.max(head), change_count);
                        feed.head = feed.head.map(|known| known.max(head));
                        self.serve(&repository, ..head);
                    }
                }
            }
            FeedMessage::DatabaseRestarted => {
                self.era += 1;
                (self.to_look_up, self.to_read, self.cached, self.cached_bytes) = Default::default();
                answer(self.feeds.drain().flat_map(|(_, feed)| feed.waiters.into_values().flatten()), &Ok(None));
            }
        }
        self.query(ctx);
    }
}

fn answer(waiters: impl IntoIterator<Item = (SubscriptionKey, Waiter)>, answer: &Result<Option<NextPage>, Trouble>) {
    waiters.into_iter().for_each(|(_, waiter)| _ = waiter.reply.send(answer.clone()));
}

impl FeedActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self {
            system: system.clone(),
            pool: system.pools.feed.clone(),
            feeds: HashMap::new(),
            cached: VecDeque::new(),
            cached_bytes: 0,
            to_look_up: Vec::new(),
            to_read: VecDeque::new(),
            running: 0,
            era: 0,
        }
    }

    fn take_request(
        &mut self,
        PageRequest { key, repository, after, last_erasure, wait }: PageRequest,
        reply: Reply<Option<NextPage>>,
    ) {
        crash::point(ActorKind::Feed);
        let feed = self.feeds.entry(repository.clone()).or_insert_with(|| {
            self.to_look_up.push(repository.clone());
            Feed::default()
        });
        if last_erasure > feed.last_erasure {
            (feed.last_erasure, feed.pages) = (last_erasure, BTreeMap::new());
        }
        if !wait && feed.head.is_some_and(|head| head <= after) {
            return drop(reply.send(Ok(None)));
        }
        feed.waiters.entry(after).or_default().insert(key, Waiter { wait, reply });
        self.serve(&repository, after..=after);
    }

    /// Answers those waiting at these places from the cache, or orders the pages that they need.
    fn serve(&mut self, repository: &Repository, places: impl std::ops::RangeBounds<Sequence>) {
        let Some((head, feed)) = self.feeds.get_mut(repository).and_then(|feed| Some((feed.head?, feed))) else {
            return;
        };
        for after in Vec::from_iter(feed.waiters.range(places).map(|(after, _)| *after).filter(|after| *after < head)) {
            let cached = feed.pages.range(after..).map(|(_, page)| page).find(|page| page.through > after);
            if let Some(page) = cached.filter(|page| page.after <= after) {
                let found = feed.found(page, feed.last_erasure);
                answer(feed.waiters.remove(&after).unwrap_or_default(), &found);
            } else if feed.reading.insert(after) {
                self.to_read.push_back((repository.clone(), after));
            }
        }
    }

    fn query(&mut self, ctx: &mut Context<Self>) {
        while self.running < self.pool.capacity() {
            if !self.to_look_up.is_empty() {
                self.look_up(ctx);
            } else if let Some((repository, after)) = self.to_read.pop_front() {
                self.read(repository, after, ctx);
            } else {
                return;
            }
        }
    }

    fn run<T: 'static>(
        &mut self,
        ctx: &mut Context<Self>,
        query: impl Future<Output = T> + 'static,
        then: impl FnOnce(&mut Self, T) + 'static,
    ) {
        let era = self.era;
        self.running += 1;
        ctx.spawn(query.into_actor(self).map(move |result, this, ctx| {
            this.running -= 1;
            if this.era == era {
                then(this, result);
            }
            this.query(ctx);
        }));
    }

    fn look_up(&mut self, ctx: &mut Context<Self>) {
        let (pool, names) = (self.pool.clone(), std::mem::take(&mut self.to_look_up));
        let query = async move { (async { feed::heads(&mut pool.get().await?, &names).await }.await, names) };
        self.run(ctx, query, |this, (heads, names)| match heads {
            Ok(heads) => names.iter().zip(heads).for_each(|(repository, head)| this.learn_head(repository, head)),
            Err(error) => {
                let feeds = names.iter().filter_map(|repository| this.feeds.remove(repository));
                answer(feeds.flat_map(|feed| feed.waiters.into_values().flatten()), &Err(error.into()));
            }
        });
    }

    fn learn_head(&mut self, repository: &Repository, head: Sequence) {
        let Some(feed) = self.feeds.get_mut(repository) else { return };
        let head = *feed.head.insert(head.max(feed.announced));
        for (_, waiters) in feed.waiters.range_mut(head..) {
            answer(waiters.extract_if(|_, waiter| !waiter.wait), &Ok(None));
        }
        self.serve(repository, ..head);
    }

    fn read(&mut self, repository: Repository, after: Sequence, ctx: &mut Context<Self>) {
        let Some(feed) = self.feeds.get_mut(&repository) else { return };
        // Another page may have served them since this one was ordered.
        if !feed.waiters.contains_key(&after) {
            feed.reading.remove(&after);
            return;
        }
        let (last_erasure, bytes) = (feed.last_erasure, self.page_bytes());
        let (pool, name, limit) = (self.pool.clone(), repository.clone(), Limit { events: bytes / 512, bytes });
        let query = async move { feed::next_page(&mut pool.get().await?, &name, after, limit).await };
        self.run(ctx, query, move |this, found| {
            let Some(feed) = this.feeds.get_mut(&repository) else { return };
            feed.reading.remove(&after);
            let (events, through) = match found {
                Ok(found) => found,
                Err(error) => return answer(feed.waiters.remove(&after).unwrap_or_default(), &Err(error.into())),
            };
            let page = Page::new(after, through, events);
            feed.head = feed.head.max(Some(through));
            let found = feed.found(&page, last_erasure);
            answer(feed.waiters.extract_if(after..through, |_, _| true).flat_map(|(_, waiters)| waiters), &found);
            this.cache(repository, page, last_erasure);
        });
    }

    /// A step gives each feed's events consecutive sequences. Many are read back in pages instead.
    fn take_in(&mut self, appended: Vec<(Repository, Event)>, change_count: i64) {
        if appended.iter().map(|(_, event)| event.content.weight()).sum::<usize>() > self.page_bytes() {
            return;
        }
        let mut by_feed = HashMap::<_, Vec<_>>::new();
        for (repository, event) in appended.into_iter().filter(|(repository, _)| self.feeds.contains_key(repository)) {
            by_feed.entry(repository).or_default().push(event);
        }
        for (repository, events) in by_feed {
            if let (Some(first), Some(last)) = (events.first(), events.last()) {
                self.cache(repository, Page::new(first.sequence.previous(), last.sequence, events), change_count);
            }
        }
    }

    /// The size of the next page: a part of what is free, and never less than an equal share: slow receivers hold their pages long.
    fn page_bytes(&self) -> usize {
        let free = PAGES_BYTES.saturating_sub(Page::bytes_in_use());
        let share = PAGES_BYTES / self.system.running.load(Ordering::Relaxed).max(1);
        (free / 32).max(share).clamp(4 << 10, 512 << 10)
    }

    /// The page reflects all erasures up to the change `as_of`.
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
            self.feeds.get_mut(&repository).map(|feed| feed.pages.remove(&through));
        }
    }

    /// Forgets pages, and feeds that nobody waits on. One that a query is running for stays.
    fn sweep(&mut self) {
        self.evict(0);
        self.feeds.retain(|_, feed| {
            feed.waiters.retain(|_, waiters| {
                waiters.retain(|_, waiter| !waiter.reply.is_closed());
                !waiters.is_empty()
            });
            feed.head.is_none() || !feed.reading.is_empty() || !feed.waiters.is_empty()
        });
    }
}
