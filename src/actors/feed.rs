//! Reads each part of a feed once, for all the subscriptions that follow it. One that is up to date
//! waits here and costs no query: the sequencer says when a head moves.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, WrapFuture};

use super::address::Reply;
use super::crash;
use super::kind::ActorKind;
use super::messages::{FeedMessage, PageRequest};
use super::system::System;
use super::trouble::Trouble;
use crate::model::event::{self, Event};
use crate::model::names::{Repository, Sequence};
use crate::model::page::{NextPage, Page};
use crate::model::shares::{Account, Room};
use crate::store::feed::{self, Limit};
use crate::store::{Pool, SubscriptionKey};

const CACHE_BYTES: usize = 8 << 20;
/// A page's size goes by the memory that its repository has left, within these.
const SMALLEST_PAGE: usize = 4 << 10;
const LARGEST_PAGE: usize = 512 << 10;
/// A subscription whose repository has no memory left is sent away after this, and asks again.
pub const PAUSE_WITHOUT_ROOM: Duration = Duration::from_millis(100);
const SWEEP: Duration = Duration::from_secs(10);

struct Waiter {
    wait: bool,
    reply: Reply<Option<NextPage>>,
}

struct Feed {
    memory: Account,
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
    /// By where they are, and who. Each is there once, since a new request replaces its last.
    waiters: BTreeMap<(Sequence, SubscriptionKey), Waiter>,
    /// The places whose page is ordered or being read, and those of them that wait for their turn.
    reading: HashSet<Sequence>,
    to_read: VecDeque<Sequence>,
}

impl Feed {
    fn new(memory: Account) -> Self {
        let (announced, pages, waiters, reading, to_read) = Default::default();
        Self { memory, head: None, announced, change_count: 0, last_erasure: 0, pages, waiters, reading, to_read }
    }

    fn found(&self, page: &Arc<Page>, last_erasure: i64) -> NextPage {
        let change_count = if page.through <= self.announced { self.change_count } else { i64::MAX };
        let head = self.head.unwrap_or(page.through);
        NextPage { page: page.clone(), head, change_count, last_erasure, read_time: Duration::ZERO }
    }

    /// The first place from `from` on where someone waits.
    fn next_place(&self, from: Sequence) -> Option<Sequence> {
        self.waiters.range((from, SubscriptionKey::BEFORE_ALL)..).next().map(|((place, _), _)| *place)
    }

    fn take_waiters(&mut self, places: Range<Sequence>) -> Vec<Waiter> {
        let range = (places.start, SubscriptionKey::BEFORE_ALL)..(places.end, SubscriptionKey::BEFORE_ALL);
        self.waiters.extract_if(range, |_, _| true).map(|(_, waiter)| waiter).collect()
    }

    /// Pages get smaller as memory is used, so that many backlogs at once still fit. Returns `None` if there is no room.
    fn page_bytes(&mut self) -> Option<usize> {
        if self.memory.room() == Room::None {
            self.pages.clear();
        }
        match self.memory.room() {
            Room::Plenty => Some((self.memory.spare() / 32).clamp(SMALLEST_PAGE, LARGEST_PAGE)),
            Room::Little => Some(SMALLEST_PAGE),
            Room::None => None,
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
    running: usize,
    /// Those whose repository has no memory left.
    turned_away: Vec<Waiter>,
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
                        self.serve(&repository, Sequence::ZERO..head);
                    }
                }
            }
            FeedMessage::DatabaseRestarted => {
                self.era += 1;
                (self.to_look_up, self.to_read, self.cached, self.cached_bytes) = Default::default();
                answer(self.feeds.drain().flat_map(|(_, feed)| feed.waiters.into_values()), &Ok(None));
            }
        }
        self.query(ctx);
    }
}

fn answer(waiters: impl IntoIterator<Item = Waiter>, answer: &Result<Option<NextPage>, Trouble>) {
    waiters.into_iter().for_each(|waiter| _ = waiter.reply.send(answer.clone()));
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
            running: 0,
            turned_away: Vec::new(),
            era: 0,
        }
    }

    fn take_request(
        &mut self,
        PageRequest { key, repository, after, last_erasure, wait, memory }: PageRequest,
        reply: Reply<Option<NextPage>>,
    ) {
        crash::point(ActorKind::Feed);
        let feed = self.feeds.entry(repository.clone()).or_insert_with(|| {
            self.to_look_up.push(repository.clone());
            Box::new(Feed::new(memory.clone()))
        });
        // A repository whose subscriptions had all stopped has a new account.
        feed.memory = memory;
        if last_erasure > feed.last_erasure {
            (feed.last_erasure, feed.pages) = (last_erasure, BTreeMap::new());
        }
        if !wait && feed.head.is_some_and(|head| head <= after) {
            return drop(reply.send(Ok(None)));
        }
        feed.waiters.insert((after, key), Waiter { wait, reply });
        self.serve(&repository, after..after.next());
    }

    /// Answers those waiting at these places from the cache, or orders the pages that they need.
    fn serve(&mut self, repository: &Repository, places: Range<Sequence>) {
        let Some((head, feed)) = self.feeds.get_mut(repository).and_then(|feed| Some((feed.head?, feed))) else {
            return;
        };
        let mut from = places.start;
        while let Some(after) = feed.next_place(from).filter(|after| *after < places.end.min(head)) {
            from = after.next();
            let cached = feed.pages.range(after..).map(|(_, page)| page).find(|page| page.through > after);
            if let Some(page) = cached.filter(|page| page.after <= after) {
                let found = feed.found(page, feed.last_erasure);
                answer(feed.take_waiters(after..from), &Ok(Some(found)));
            } else if feed.reading.insert(after) {
                self.to_read.extend(feed.to_read.is_empty().then(|| repository.clone()));
                feed.to_read.push_back(after);
            }
        }
    }

    fn query(&mut self, ctx: &mut Context<Self>) {
        while self.running < self.pool.capacity() {
            if !self.to_look_up.is_empty() {
                self.look_up(ctx);
            } else if let Some(repository) = self.to_read.pop_front() {
                self.read(repository, ctx);
            } else {
                break;
            }
        }
        if !self.turned_away.is_empty() {
            let waiters = std::mem::take(&mut self.turned_away);
            ctx.run_later(PAUSE_WITHOUT_ROOM, |_, _| answer(waiters, &Ok(None)));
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
                answer(feeds.flat_map(|feed| feed.waiters.into_values()), &Err(error.into()));
            }
        });
    }

    fn learn_head(&mut self, repository: &Repository, head: Sequence) {
        let Some(feed) = self.feeds.get_mut(repository) else { return };
        let head = *feed.head.insert(head.max(feed.announced));
        let unwilling = feed.waiters.extract_if((head, SubscriptionKey::BEFORE_ALL).., |_, waiter| !waiter.wait);
        answer(unwilling.map(|(_, waiter)| waiter), &Ok(None));
        self.serve(repository, Sequence::ZERO..head);
    }

    fn read(&mut self, repository: Repository, ctx: &mut Context<Self>) {
        let Some(feed) = self.feeds.get_mut(&repository) else { return };
        let Some(after) = feed.to_read.pop_front() else { return };
        self.to_read.extend((!feed.to_read.is_empty()).then(|| repository.clone()));
        // Another page may have served them since this one was ordered.
        if feed.next_place(after) != Some(after) {
            feed.reading.remove(&after);
            return;
        }
        let Some(bytes) = feed.page_bytes() else {
            feed.reading.remove(&after);
            return self.turned_away.extend(feed.take_waiters(after..after.next()));
        };
        let (last_erasure, pool, name) = (feed.last_erasure, self.pool.clone(), repository.clone());
        let query = async move {
            let (conn, began) = (&mut pool.get().await?, Instant::now());
            let found = feed::next_page(conn, &name, after, Limit { events: bytes / 512, bytes }).await?;
            Ok::<_, Trouble>((found, began.elapsed()))
        };
        self.run(ctx, query, move |this, found| {
            let Some(feed) = this.feeds.get_mut(&repository) else { return };
            feed.reading.remove(&after);
            let ((events, through), time) = match found {
                Ok(found) => found,
                Err(trouble) => return answer(feed.take_waiters(after..after.next()), &Err(trouble)),
            };
            event::charge(&events, &feed.memory);
            let (page, waiters) = (Page::new(after, through, events), feed.take_waiters(after..through));
            feed.head = feed.head.max(Some(through));
            let read_time = time.div_f64(waiters.len().max(1) as f64);
            answer(waiters, &Ok(Some(NextPage { read_time, ..feed.found(&page, last_erasure) })));
            this.cache(repository, page, last_erasure);
        });
    }

    /// A step gives each feed's events consecutive sequences. Many are read back in pages instead.
    fn take_in(&mut self, appended: Vec<(Repository, Event)>, change_count: i64) {
        let mut by_feed = HashMap::<_, Vec<_>>::new();
        for (repository, event) in appended.into_iter().filter(|(repository, _)| self.feeds.contains_key(repository)) {
            by_feed.entry(repository).or_default().push(event);
        }
        for (repository, events) in by_feed {
            let Some((feed, (first, last))) = self.feeds.get_mut(&repository).zip(events.first().zip(events.last()))
            else {
                continue;
            };
            if feed
                .page_bytes()
                .is_some_and(|most| events.iter().map(|event| event.content.weight()).sum::<usize>() <= 2 * most)
            {
                event::charge(&events, &feed.memory);
                self.cache(repository, Page::new(first.sequence.previous(), last.sequence, events), change_count);
            }
        }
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
            feed.waiters.retain(|_, waiter| !waiter.reply.is_closed());
            feed.head.is_none() || !feed.reading.is_empty() || !feed.waiters.is_empty()
        });
    }
}
