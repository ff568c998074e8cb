//! The DeliveryActor, which carries out what a subscription's [`Schedule`] decides. It makes no decisions of its own.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFuture, AsyncContext, Context, Handler, Message};
use futures_util::FutureExt;
use tokio::time::{Sleep, sleep, sleep_until};

use super::owned_subscription::{Backoff, OwnedSubscription};
use super::sender::{AttemptRequest, Sender};
use super::shares::RequestSlot;
use super::work::{FutureSet, FutureSlot};
use super::{database, report};
use crate::actors::crash;
use crate::actors::error::WorkerError;
use crate::actors::messages::Reload;
use crate::clock;
use crate::model::attempt::{Attempt, ErrorCode};
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::page::NextPage;
use crate::outbound::Network;
use crate::outbound::key_files::SECRET_CACHE_TIME;
use crate::schedule::{
    CommandEvents, ErasureCheck, ErasureFindings, InFlight, LaneRead, Loaded, Permit, Schedule, Step,
};

/// The failures that a changed secret, certificate or authority may fix.
const SECRET_FAILURES: &[ErrorCode] = &[ErrorCode::Secret, ErrorCode::Http4xx];
const ACCESS_FAILURES: &[ErrorCode] = &[ErrorCode::Secret, ErrorCode::Http4xx, ErrorCode::Tls, ErrorCode::Auth];
/// An actor that has run for this long yields to the other actors.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// A turn can be so short that reading the clock for each would show.
const TURNS_PER_CLOCK_READ: u32 = 8;

pub struct DeliveryActor {
    owned: Rc<OwnedSubscription>,
    /// `None` until the first load has ended.
    schedule: Option<Box<Schedule>>,
    /// Whether the subscription changed during the first load.
    changed_during_load: bool,
    /// Whether a message has arrived since the schedule was last asked for its next steps.
    must_reschedule: bool,
    /// Created when needed, and dropped while it holds no connection, token or key, to save memory.
    sender: Option<Rc<Sender>>,
    /// The network settings last seen. When they change, failures that they may have caused are retried at once.
    network: Arc<Network>,
    work: FutureSet<WorkDone>,
    /// The pending feed read. It is separate from `work`, because a new read replaces it.
    feed_read: FutureSlot<WorkDone>,
    timer: Option<Pin<Box<Sleep>>>,
    awaits_lease: bool,
    awaits_slot: bool,
    /// A request slot that was granted after a wait, and is not used yet.
    slot: Option<RequestSlot>,
    is_reading_files: bool,
    save_backoff: Backoff,
    send_backoff: Backoff,
}

/// The result of a piece of work that the actor started.
#[derive(Message)]
#[rtype("()")]
enum WorkDone {
    /// `None` means that the subscription was deleted, or has another owner.
    Loaded(Option<Box<Loaded>>),
    Saved(Result<bool, WorkerError>),
    PageRead(Option<NextPage>),
    OpenRead(Vec<Sequence>, Vec<Event>),
    LaneRead(LaneRead, Vec<Event>, Sequence),
    ErasedRead(Box<(ErasureCheck, ErasureFindings)>),
    CommandRead(Option<Box<CommandEvents>>),
    AttemptEnded(InFlight, Result<Attempt, WorkerError>),
    /// This and `MaySendAgain` end the backoff after an error of the worker's own.
    MaySaveAgain,
    MaySendAgain(InFlight),
    LeaseRenewed,
    SlotGranted(Option<RequestSlot>),
    FilesRead {
        have_changed: bool,
    },
    TimerFired,
}

impl Actor for DeliveryActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.start_work(async |owned| WorkDone::Loaded(database::load(&owned, None).await.map(Box::new)));
        ctx.spawn(Driver);
    }
}

impl Handler<Reload> for DeliveryActor {
    type Result = ();

    fn handle(&mut self, _: Reload, _: &mut Context<Self>) {
        self.must_reschedule = true;
        let Some(schedule) = &mut self.schedule else {
            self.changed_during_load = true;
            return;
        };
        schedule.reload();
        let network = self.owned.context.system.network();
        if !Arc::ptr_eq(&network, &self.network) {
            self.network = network;
            schedule.retry_now_after(&[ErrorCode::Blocked, ErrorCode::Tls, ErrorCode::Auth], clock::moment());
        }
    }
}

impl Handler<WorkDone> for DeliveryActor {
    type Result = ();

    fn handle(&mut self, done: WorkDone, ctx: &mut Context<Self>) {
        self.must_reschedule = true;
        let owned = &self.owned;
        let now = clock::moment();
        let Some(schedule) = &mut self.schedule else {
            let WorkDone::Loaded(Some(loaded)) = done else { return ctx.stop() };
            let subscription = owned.id.as_str();
            let repository = owned.repository.as_str();
            tracing::info!(code = "webhook.started", subscription, repository, cursor = %loaded.stored.progress.cursor);
            self.schedule = Some(Box::new(Schedule::new(*loaded, now)));
            self.check_files();
            if self.changed_during_load {
                self.handle(Reload, ctx);
            }
            return;
        };
        match done {
            WorkDone::Loaded(Some(loaded)) => schedule.loaded(*loaded, now),
            WorkDone::Loaded(None) => ctx.stop(),
            WorkDone::Saved(Ok(true)) => {
                self.save_backoff = Backoff::default();
                let is_tenant_url = schedule.subscription().endpoint.tenant_url;
                schedule.saved(now, |record| report::log(owned, record, is_tenant_url));
            }
            WorkDone::Saved(Ok(false)) | WorkDone::MaySaveAgain => schedule.save_unconfirmed(),
            WorkDone::Saved(Err(error)) => {
                let pause = self.save_backoff.failed(owned, &error);
                self.work.push(sleep(pause).map(|()| WorkDone::MaySaveAgain));
            }
            WorkDone::PageRead(next) => {
                if let Some(next) = &next
                    && !next.read_time.is_zero()
                {
                    owned.share.charge_statement(next.read_time);
                }
                // The mailbox is empty at this point, so every `Reload` up to that change count has been handled.
                schedule.note_change_count(owned.context.notified_through.get());
                schedule.page_read(next);
            }
            WorkDone::OpenRead(asked, events) => schedule.open_read(&asked, events),
            WorkDone::LaneRead(read, events, through) => schedule.lane_read(read, events, through),
            WorkDone::ErasedRead(read) => {
                let (asked, findings) = *read;
                let cancelled = schedule.erased_read(&asked, findings);
                if let Some(sender) = &self.sender {
                    sender.cancel(cancelled);
                }
            }
            WorkDone::CommandRead(next) => schedule.command_read(next),
            WorkDone::AttemptEnded(flight, Ok(attempt)) => {
                crash::point(format_args!("unsaved-{}", owned.id));
                self.send_backoff = Backoff::default();
                schedule.attempt_ended(flight, attempt, now, rand::random());
            }
            WorkDone::AttemptEnded(flight, Err(error)) => {
                let pause = self.send_backoff.failed(owned, &error);
                self.work.push(sleep(pause).map(|()| WorkDone::MaySendAgain(flight)));
            }
            WorkDone::MaySendAgain(flight) => schedule.attempt_abandoned(flight),
            WorkDone::LeaseRenewed => {
                self.awaits_lease = false;
                schedule.reload();
            }
            WorkDone::SlotGranted(slot) => {
                self.awaits_slot = false;
                self.slot = slot;
            }
            WorkDone::FilesRead { have_changed } => {
                self.is_reading_files = false;
                if have_changed {
                    schedule.retry_now_after(fixable_by_files(schedule), now);
                }
            }
            WorkDone::TimerFired => self.check_files(),
        }
    }
}

fn fixable_by_files(schedule: &Schedule) -> &'static [ErrorCode] {
    if schedule.subscription().endpoint.access.files().next().is_some() { ACCESS_FAILURES } else { SECRET_FAILURES }
}

fn watches_files(schedule: &Schedule) -> bool {
    schedule.subscription().endpoint.reads_files() && schedule.has_failed_with(fixable_by_files(schedule))
}

impl DeliveryActor {
    pub fn new(owned: &Rc<OwnedSubscription>) -> Self {
        Self {
            owned: owned.clone(),
            schedule: None,
            changed_during_load: false,
            must_reschedule: false,
            sender: None,
            network: owned.context.system.network(),
            work: FutureSet::new(),
            feed_read: FutureSlot::new(),
            timer: None,
            awaits_lease: false,
            awaits_slot: false,
            slot: None,
            is_reading_files: false,
            save_backoff: Backoff::default(),
            send_backoff: Backoff::default(),
        }
    }

    fn sender(&mut self) -> Rc<Sender> {
        self.sender.get_or_insert_with(|| Sender::new(&self.owned)).clone()
    }

    fn start_work(&mut self, work: impl AsyncFnOnce(Rc<OwnedSubscription>) -> WorkDone + 'static) {
        let owned = self.owned.clone();
        self.work.push(async move { work(owned).await });
    }

    /// Starts every step that the schedule has ready.
    fn start_steps(&mut self, ctx: &mut Context<Self>) {
        crash::point(format_args!("delivery-{}", self.owned.id));
        let is_ending = self.owned.is_ending.get();
        let now = clock::moment();
        let has_lease = self.owned.context.lease.allows_a_request();
        loop {
            let permit = match self.owned.share.permit(now.steady) {
                _ if is_ending => Permit::Stop,
                _ if !has_lease => Permit::Wait,
                Permit::Wait if self.slot.is_some() => Permit::Throttled,
                permit => permit,
            };
            let Some(schedule) = &mut self.schedule else {
                if is_ending {
                    ctx.stop();
                }
                return;
            };
            match schedule.next(now, permit) {
                Step::Send { flight, first, rest } => {
                    let slot = self.slot.take().unwrap_or_else(|| self.owned.share.take_slot());
                    let request = AttemptRequest { subscription: schedule.subscription().clone(), first, rest, slot };
                    let attempt = self.sender().send(&flight, request);
                    self.work.push(attempt.map(|sent| WorkDone::AttemptEnded(flight, sent)));
                }
                Step::Load(version) => {
                    let known = Some((version, schedule.subscription().clone()));
                    self.start_work(async |it| WorkDone::Loaded(database::load(&it, known).await.map(Box::new)));
                }
                Step::Save(save) => {
                    let subscription = schedule.subscription().clone();
                    let has_more = schedule.has_more_to_send();
                    self.start_work(async move |it| {
                        WorkDone::Saved(database::save(&it, save, &subscription, has_more).await)
                    });
                }
                Step::ReadFeed(after) => {
                    let next = database::next_page(self.owned.clone(), after, schedule.last_erasure());
                    self.feed_read.replace(next.map(WorkDone::PageRead));
                }
                Step::ReadOpen(asked) => self.start_work(async |it| {
                    let events = database::open_events(&it, &asked).await;
                    WorkDone::OpenRead(asked, events)
                }),
                Step::ReadLane(read) => self.start_work(async |it| {
                    let (events, through) = database::lane_page(&it, &read).await;
                    WorkDone::LaneRead(read, events, through)
                }),
                Step::ReadErased(asked) => self.start_work(async move |it| {
                    let findings = database::check_erasure(&it, &asked).await;
                    WorkDone::ErasedRead(Box::new((asked, findings)))
                }),
                Step::ReadCommand => {
                    let subscription = schedule.subscription().clone();
                    self.start_work(async move |it| {
                        WorkDone::CommandRead(database::next_command(&it, &subscription).await)
                    })
                }
                Step::Wait(until) => {
                    self.await_permit(permit, has_lease);
                    return self.wait(until, now.steady);
                }
                Step::Stop => return ctx.stop(),
            }
        }
    }

    /// Starts a check of whether a failing subscription's secret or certificate files have changed.
    fn check_files(&mut self) {
        let Some(schedule) = self.schedule.as_ref().filter(|it| watches_files(it) && !self.is_reading_files) else {
            return;
        };
        let subscription = schedule.subscription().clone();
        let sender = self.sender();
        self.is_reading_files = true;
        self.work.push(async move { WorkDone::FilesRead { have_changed: sender.reload_files(&subscription).await } });
    }

    /// If sending must wait, starts waiting for whichever is missing: the lease or a request slot.
    fn await_permit(&mut self, permit: Permit, has_lease: bool) {
        if permit != Permit::Wait {
            return;
        }
        if !has_lease && !self.awaits_lease {
            self.awaits_lease = true;
            self.start_work(async |it| it.context.lease.until_valid().map(|()| WorkDone::LeaseRenewed).await);
        } else if has_lease && !self.awaits_slot {
            self.awaits_slot = true;
            self.start_work(async |it| WorkDone::SlotGranted(it.share.wait_for_slot().await));
        }
    }

    /// Releases what the actor does not need while it waits, and sets the timer for its next wake-up.
    fn wait(&mut self, until: Option<Instant>, now: Instant) {
        let Some(schedule) = &mut self.schedule else { return };
        // An unused slot is released, except during a reload. A long wait causes a reload, which must not cost the
        // subscription its turn.
        if !schedule.is_loading() {
            self.slot = None;
        }
        if schedule.is_idle() {
            // The request that failed is no longer due, so its health mark is cleared.
            self.send_backoff = Backoff::default();
        }
        let secret_check = watches_files(schedule).then(|| now + SECRET_CACHE_TIME);
        let idle_expiry = self.sender.as_ref().and_then(|sender| sender.close_idle(now));
        let wake_at = [until, secret_check, idle_expiry].into_iter().flatten().min();
        if wake_at.is_none() && schedule.is_idle() && !schedule.has_more_to_send() {
            // Most subscriptions are idle most of the time, and should then use no more memory than one that never
            // sent.
            schedule.shrink();
            self.work.shrink();
            if self.sender.as_ref().is_some_and(|sender| Rc::strong_count(sender) == 1 && !sender.has_session()) {
                self.sender = None;
            }
        }
        // The timer is only ever moved earlier. An early wake-up is harmless, and resetting it for each request would
        // cost time.
        if let Some(at) = wake_at.filter(|at| self.timer.as_ref().is_none_or(|timer| *at < timer.deadline().into_std()))
        {
            self.timer = Some(Box::pin(sleep_until(at.into())));
        }
    }

    fn poll_done(&mut self, task: &mut task::Context<'_>) -> Option<WorkDone> {
        if let Some(done) = self.work.poll_ended(task).or_else(|| self.feed_read.poll_ended(task)) {
            return Some(done);
        }
        if self.timer.as_mut()?.poll_unpin(task).is_pending() {
            return None;
        }
        self.timer = None;
        Some(WorkDone::TimerFired)
    }
}

/// The actor's only spawned future. It passes finished work to the actor, and has the actor start the next steps.
struct Driver;

impl ActorFuture<DeliveryActor> for Driver {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut DeliveryActor,
        ctx: &mut Context<DeliveryActor>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        let began = Instant::now();
        let mut turns = 0u32;
        let state = loop {
            turns += 1;
            if !ctx.state().alive() {
                break Poll::Ready(());
            } else if turns.is_multiple_of(TURNS_PER_CLOCK_READ) && began.elapsed() > TIME_SLICE {
                task.waker().wake_by_ref();
                break Poll::Pending;
            }
            // All finished work is handled before the next steps start, so that several outcomes share one save.
            match actor.poll_done(task) {
                Some(done) => actor.handle(done, ctx),
                None if actor.must_reschedule => {
                    actor.must_reschedule = false;
                    actor.start_steps(ctx);
                }
                None => break Poll::Pending,
            }
        };
        let now = Instant::now();
        actor.owned.share.charge(now - began, now);
        state
    }
}
