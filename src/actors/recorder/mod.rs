//! The RecorderActor saves and loads progress for all DeliveryActors, with one statement for a whole [`group`] of
//! requests. The next group collects while the current one is written. A save with effects is written beside the
//! groups, in one of the [`transactions`].
//!
//! Only one group is written at a time. Most of a group's cost is PostgreSQL setting up the statement, so two smaller
//! groups at once would be no faster.
//!
//! If the database responds more slowly than the receivers, the subscriptions would split into two groups, each waiting
//! for the other's statement. In that case the next group therefore also waits for the subscriptions that are about to
//! save again.

mod group;
mod transactions;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message, SpawnHandle};

use self::group::Group;
use self::transactions::Transactions;
use super::address::start_work;
use super::crash;
use super::kind::ActorKind;
use super::messages::{RecorderMessage, SaveRequest};
use super::system::System;
use crate::store::SubscriptionKey;

/// This limit keeps a statement to a few milliseconds.
const MAX_GROUP: usize = 1000;
/// The database round trip from which a group waits for subscriptions. Below it, waiting costs more than it saves.
const SLOW_ROUND_TRIP: Duration = Duration::from_micros(400);
const MAX_WAIT: Duration = Duration::from_millis(10);

pub struct RecorderActor {
    system: Arc<System>,
    /// The requests for the next group.
    waiting: VecDeque<RecorderMessage>,
    is_busy: bool,
    /// An estimate of the database round trip: roughly the shortest time that a recent group took.
    round_trip: Option<Duration>,
    /// The subscriptions that the next group waits for.
    expected: HashSet<SubscriptionKey>,
    /// The timer that ends that wait.
    wait: Option<SpawnHandle>,
    transactions: Transactions,
}

/// Starts the next group. It arrives after the mailbox has been emptied.
#[derive(Message)]
#[rtype("()")]
struct ReadyForGroup;

#[derive(Message)]
#[rtype("()")]
struct WaitIsOver;

/// A group has been written, which took this long. This arrives before the DeliveryActors handle their replies.
#[derive(Message)]
#[rtype("()")]
struct GroupSaved(Duration);

#[derive(Message)]
#[rtype("()")]
struct TransactionEnded(SubscriptionKey);

impl RecorderActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self {
            system: system.clone(),
            waiting: VecDeque::new(),
            is_busy: false,
            round_trip: None,
            expected: HashSet::new(),
            wait: None,
            transactions: Transactions::new(system.pools.shared.capacity()),
        }
    }

    fn add_to_next_group(&mut self, key: SubscriptionKey, message: RecorderMessage, ctx: &mut Context<Self>) {
        self.waiting.push_back(message);
        self.expected.remove(&key);
        if self.expected.is_empty()
            && let Some(wait) = self.wait.take()
        {
            ctx.cancel_future(wait);
            self.is_busy = false;
        }
        if !self.is_busy {
            self.is_busy = true;
            // An actix context empties its mailbox before it polls its futures, so the group includes every queued
            // request.
            start_work(self, ctx, async { ReadyForGroup });
        }
    }

    fn start_transactions(&mut self, ctx: &mut Context<Self>) {
        while let Some(SaveRequest { keyed, reply, .. }) = self.transactions.start_next() {
            let system = self.system.clone();
            start_work(self, ctx, async move {
                _ = reply.send(transactions::write(&system, &keyed).await);
                TransactionEnded(keyed.key)
            });
        }
    }

    fn will_save_again_soon(&self, request: &SaveRequest) -> bool {
        request
            .next_in
            .zip(self.round_trip)
            .is_some_and(|(next_in, round_trip)| round_trip >= SLOW_ROUND_TRIP && next_in < round_trip)
    }
}

impl Actor for RecorderActor {
    type Context = Context<Self>;
}

impl Handler<RecorderMessage> for RecorderActor {
    type Result = ();

    fn handle(&mut self, message: RecorderMessage, ctx: &mut Context<Self>) {
        match message {
            RecorderMessage::Save(request) if request.keyed.save.has_effects() => {
                self.transactions.add(request);
                self.start_transactions(ctx);
            }
            RecorderMessage::Save(request) => {
                self.add_to_next_group(request.keyed.key, RecorderMessage::Save(request), ctx);
            }
            RecorderMessage::Load(load) => match self.transactions.loads_behind(load.key) {
                Some(loads) => loads.push(load),
                None => self.add_to_next_group(load.key, RecorderMessage::Load(load), ctx),
            },
        }
    }
}

impl Handler<TransactionEnded> for RecorderActor {
    type Result = ();

    fn handle(&mut self, TransactionEnded(key): TransactionEnded, ctx: &mut Context<Self>) {
        for load in self.transactions.end(key) {
            self.add_to_next_group(key, RecorderMessage::Load(load), ctx);
        }
        self.start_transactions(ctx);
    }
}

impl Handler<GroupSaved> for RecorderActor {
    type Result = ();

    fn handle(&mut self, GroupSaved(took): GroupSaved, ctx: &mut Context<Self>) {
        // The estimate falls at once, and rises slowly.
        let round_trip = self.round_trip.map_or(took, |known| took.min(known + known / 64));
        self.round_trip = Some(round_trip);
        if self.expected.is_empty() {
            self.handle(ReadyForGroup, ctx);
        } else {
            self.wait = Some(ctx.notify_later(WaitIsOver, round_trip.min(MAX_WAIT)));
        }
    }
}

impl Handler<WaitIsOver> for RecorderActor {
    type Result = ();

    fn handle(&mut self, _: WaitIsOver, ctx: &mut Context<Self>) {
        // The last expected request may have ended the wait just as the timer fired.
        if self.wait.take().is_some() {
            self.handle(ReadyForGroup, ctx);
        }
    }
}

impl Handler<ReadyForGroup> for RecorderActor {
    type Result = ();

    fn handle(&mut self, _: ReadyForGroup, ctx: &mut Context<Self>) {
        self.expected.clear();
        self.is_busy = !self.waiting.is_empty();
        if !self.is_busy {
            return;
        }
        crash::point(ActorKind::Recorder);
        let mut group = Group::default();
        for message in self.waiting.drain(..self.waiting.len().min(MAX_GROUP)) {
            group.add(message);
        }
        // A group of only abandoned loads runs no statement, so it must not affect the round trip estimate.
        if group.is_empty() {
            return self.handle(ReadyForGroup, ctx);
        }
        // Wait only after a group of one statement. With more, some subscriptions would save again before the wait
        // began.
        if self.waiting.is_empty()
            && let Some(requests) = group.only_plain_successes()
        {
            let saving_again = requests.iter().filter(|request| self.will_save_again_soon(request));
            self.expected = saving_again.map(|request| request.keyed.key).collect();
        }
        let system = self.system.clone();
        let began = Instant::now();
        start_work(self, ctx, async move {
            group.run(&system).await;
            GroupSaved(began.elapsed())
        });
    }
}
