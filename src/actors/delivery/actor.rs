//! Carries out what a subscription's [`Schedule`] decides. It decides nothing itself.

use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, ActorFuture, AsyncContext, Context, Handler, Message};
use futures_util::FutureExt;
use tokio::time::{Sleep, sleep, sleep_until};

use super::assignment::{Assignment, Backoff};
use super::sender::{Request, Sender};
use super::shares::RequestSlot;
use super::work::{Many, Single};
use super::{database, report};
use crate::actors::crash;
use crate::actors::messages::Reload;
use crate::actors::trouble::Trouble;
use crate::clock;
use crate::model::attempt::{Attempt, ErrorCode};
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::page::NextPage;
use crate::model::schedule::{
    CommandEvents, ErasureCheck, ErasureFindings, Flight, LaneRead, Loaded, Permit, Schedule, Step,
};
use crate::outbound::Network;
use crate::outbound::key_files::SECRET_FRESHNESS;

/// The failures that a changed secret, certificate or authority may fix.
const SECRET_FAILURES: &[ErrorCode] = &[ErrorCode::Secret, ErrorCode::Http4xx];
const ACCESS_FAILURES: &[ErrorCode] = &[ErrorCode::Secret, ErrorCode::Http4xx, ErrorCode::Tls, ErrorCode::Auth];
/// An actor that has run for this long lets the others run first.
const TIME_SLICE: Duration = Duration::from_millis(2);

pub struct DeliveryActor {
    assignment: Rc<Assignment>,
    /// `None` until the first load has ended.
    schedule: Option<Box<Schedule>>,
    /// Whether the subscription changed during the first load.
    missed_a_change: bool,
    /// Whether a message has come since the schedule was last asked what to do.
    has_news: bool,
    /// `None` while it has nothing to keep.
    sender: Option<Rc<Sender>>,
    /// The allow-lists, authorities and proxy that its failures were under.
    network: Arc<Network>,
    work: Many<Done>,
    /// Apart from the other work, because a new one replaces it.
    feed_read: Single<Done>,
    timer: Option<Pin<Box<Sleep>>>,
    awaits_lease: bool,
    awaits_slot: bool,
    /// One that it has waited for, and not used yet.
    slot: Option<RequestSlot>,
    is_reading_files: bool,
    saving: Backoff,
    sending: Backoff,
}

/// A piece of work has ended.
#[derive(Message)]
#[rtype("()")]
enum Done {
    /// `None` means that the subscription was deleted, or has another owner.
    Loaded(Option<Box<Loaded>>),
    Saved(Result<bool, Trouble>),
    PageRead(Option<NextPage>),
    OpenRead(Vec<Sequence>, Vec<Event>),
    LaneRead(LaneRead, Vec<Event>, Sequence),
    ErasedRead(Box<(ErasureCheck, ErasureFindings)>),
    CommandRead(Option<Box<CommandEvents>>),
    AttemptEnded(Flight, Result<Attempt, Trouble>),
    /// The pauses after our own trouble.
    MaySaveAgain,
    MaySendAgain(Flight),
    LeaseRenewed,
    SlotGranted(Option<RequestSlot>),
    FilesRead {
        have_changed: bool,
    },
    TimeIsUp,
}

impl Actor for DeliveryActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.start_work(async |assignment| Done::Loaded(database::load(&assignment, None).await.map(Box::new)));
        ctx.spawn(Driver);
    }
}

impl Handler<Reload> for DeliveryActor {
    type Result = ();

    fn handle(&mut self, _: Reload, _: &mut Context<Self>) {
        self.has_news = true;
        let Some(schedule) = &mut self.schedule else { return self.missed_a_change = true };
        schedule.reload();
        if !Arc::ptr_eq(&std::mem::replace(&mut self.network, self.assignment.context.system.network()), &self.network)
        {
            schedule.retry_now_after(&[ErrorCode::Blocked, ErrorCode::Tls, ErrorCode::Auth], clock::moment());
        }
    }
}

impl Handler<Done> for DeliveryActor {
    type Result = ();

    fn handle(&mut self, done: Done, ctx: &mut Context<Self>) {
        self.has_news = true;
        let (assignment, now) = (&self.assignment, clock::moment());
        let Some(schedule) = &mut self.schedule else {
            let Done::Loaded(Some(loaded)) = done else { return ctx.stop() };
            let (subscription, repository) = (assignment.id.as_str(), assignment.repository.as_str());
            tracing::info!(code = "webhook.started", subscription, repository, cursor = %loaded.stored.progress.cursor);
            self.schedule = Some(Box::new(Schedule::new(*loaded, now)));
            self.look_at_files();
            if self.missed_a_change {
                self.handle(Reload, ctx);
            }
            return;
        };
        match done {
            Done::Loaded(Some(loaded)) => schedule.loaded(*loaded, now),
            Done::Loaded(None) => ctx.stop(),
            Done::Saved(Ok(true)) => {
                self.saving = Backoff::default();
                let is_of_tenant = schedule.subscription().endpoint.tenant_url;
                schedule.saved(now, |record| report::log(assignment, record, is_of_tenant));
            }
            Done::Saved(Ok(false)) | Done::MaySaveAgain => schedule.save_unconfirmed(),
            Done::Saved(Err(trouble)) => {
                let pause = self.saving.failed(assignment, &trouble);
                self.work.push(sleep(pause).map(|()| Done::MaySaveAgain));
            }
            Done::PageRead(next) => {
                next.iter()
                    .filter(|next| !next.read_time.is_zero())
                    .for_each(|next| assignment.share.charge_statement(next.read_time));
                // The mailbox is empty by now, so each `Reload` up to that count has been handled.
                schedule.has_heard_of(assignment.context.heard_of.get());
                schedule.page_read(next);
            }
            Done::OpenRead(asked, events) => schedule.open_read(&asked, events),
            Done::LaneRead(read, events, through) => schedule.lane_read(read, events, through),
            Done::ErasedRead(read) => schedule.erased_read(&read.0, read.1),
            Done::CommandRead(next) => schedule.command_read(next),
            Done::AttemptEnded(flight, Ok(attempt)) => {
                crash::point(format_args!("unsaved-{}", assignment.id));
                self.sending = Backoff::default();
                schedule.attempt_ended(flight, attempt, now, rand::random());
            }
            Done::AttemptEnded(flight, Err(trouble)) => {
                let pause = self.sending.failed(assignment, &trouble);
                self.work.push(sleep(pause).map(|()| Done::MaySendAgain(flight)));
            }
            Done::MaySendAgain(flight) => schedule.attempt_abandoned(flight),
            Done::LeaseRenewed => {
                self.awaits_lease = false;
                schedule.reload();
            }
            Done::SlotGranted(slot) => (self.awaits_slot, self.slot) = (false, slot),
            Done::FilesRead { have_changed } => {
                self.is_reading_files = false;
                if have_changed {
                    schedule.retry_now_after(fixable_by_files(schedule), now);
                }
            }
            Done::TimeIsUp => self.look_at_files(),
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
    pub fn new(assignment: &Rc<Assignment>) -> Self {
        Self {
            assignment: assignment.clone(),
            schedule: None,
            missed_a_change: false,
            has_news: false,
            sender: None,
            network: assignment.context.system.network(),
            work: Many::new(),
            feed_read: Single::new(),
            timer: None,
            awaits_lease: false,
            awaits_slot: false,
            slot: None,
            is_reading_files: false,
            saving: Backoff::default(),
            sending: Backoff::default(),
        }
    }

    fn sender(&mut self) -> Rc<Sender> {
        self.sender.get_or_insert_with(|| Sender::new(&self.assignment)).clone()
    }

    fn start_work(&mut self, work: impl AsyncFnOnce(Rc<Assignment>) -> Done + 'static) {
        let assignment = self.assignment.clone();
        self.work.push(async move { work(assignment).await });
    }

    /// Starts all the work that the schedule has now.
    fn start_steps(&mut self, ctx: &mut Context<Self>) {
        crash::point(format_args!("delivery-{}", self.assignment.id));
        let (is_ending, now) = (self.assignment.is_ending.get(), clock::moment());
        let has_lease = self.assignment.context.lease.allows_a_request();
        loop {
            let permit = match self.assignment.share.permit(now.steady) {
                _ if is_ending => Permit::Stop,
                _ if !has_lease => Permit::Wait,
                Permit::Wait if self.slot.is_some() => Permit::Sparing,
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
                    let slot = self.slot.take().unwrap_or_else(|| self.assignment.share.take_slot());
                    let request = Request { to: schedule.subscription().clone(), first, rest, slot };
                    let attempt = self.sender().send(&flight, request);
                    self.work.push(attempt.map(|sent| Done::AttemptEnded(flight, sent)));
                }
                Step::Load(version) => {
                    let known = Some((version, schedule.subscription().clone()));
                    self.start_work(async |it| Done::Loaded(database::load(&it, known).await.map(Box::new)));
                }
                Step::Save(save) => {
                    let (to, has_more) = (schedule.subscription().clone(), schedule.has_more_to_send());
                    self.start_work(async move |it| Done::Saved(database::save(&it, save, &to, has_more).await));
                }
                Step::ReadFeed(after) => {
                    let next = database::next_page(self.assignment.clone(), after, schedule.last_erasure());
                    self.feed_read.replace(next.map(Done::PageRead));
                }
                Step::ReadOpen(asked) => self.start_work(async |it| {
                    let events = database::open_events(&it, &asked).await;
                    Done::OpenRead(asked, events)
                }),
                Step::ReadLane(read) => self.start_work(async |it| {
                    let (events, through) = database::lane_page(&it, &read).await;
                    Done::LaneRead(read, events, through)
                }),
                Step::ReadErased(asked) => self.start_work(async move |it| {
                    let findings = database::check_erasure(&it, &asked).await;
                    Done::ErasedRead(Box::new((asked, findings)))
                }),
                Step::ReadCommand => {
                    let to = schedule.subscription().clone();
                    self.start_work(async move |it| Done::CommandRead(database::next_command(&it, &to).await))
                }
                Step::Wait(until) => {
                    self.await_permit(permit, has_lease);
                    return self.wait(until, now.steady);
                }
                Step::Stop => return ctx.stop(),
            }
        }
    }

    /// Looks whether the files of a failing subscription have changed.
    fn look_at_files(&mut self) {
        let Some(schedule) = self.schedule.as_ref().filter(|it| watches_files(it) && !self.is_reading_files) else {
            return;
        };
        let (to, sender) = (schedule.subscription().clone(), self.sender());
        self.is_reading_files = true;
        self.work.push(async move { Done::FilesRead { have_changed: sender.follow_files(&to).await } });
    }

    fn await_permit(&mut self, permit: Permit, has_lease: bool) {
        if permit == Permit::Wait && !has_lease && !std::mem::replace(&mut self.awaits_lease, true) {
            self.start_work(async |it| it.context.lease.until_valid().map(|()| Done::LeaseRenewed).await);
        } else if permit == Permit::Wait && has_lease && !std::mem::replace(&mut self.awaits_slot, true) {
            self.start_work(async |it| Done::SlotGranted(it.share.wait_for_slot().await));
        }
    }

    fn wait(&mut self, until: Option<Instant>, now: Instant) {
        let Some(schedule) = &mut self.schedule else { return };
        // After a long wait the stored state is read again, which must not cost it its turn.
        self.slot.take_if(|_| !schedule.is_loading());
        if schedule.is_at_rest() {
            // The request that met trouble is no longer to be made.
            self.sending = Backoff::default();
        }
        let secret_check = watches_files(schedule).then(|| now + SECRET_FRESHNESS);
        let wake_at = [until, secret_check, self.sender.as_ref().and_then(|sender| sender.close_idle(now))]
            .into_iter()
            .flatten()
            .min();
        if wake_at.is_none() && schedule.is_at_rest() && !schedule.has_more_to_send() {
            // Most subscriptions are idle most of the time, and should take as little as one that never sent.
            schedule.shrink();
            self.work.shrink();
            self.sender.take_if(|sender| Rc::strong_count(sender) == 1 && !sender.keeps_anything());
        }
        // A timer that is too early does no harm, and setting one for each request would cost time.
        if let Some(at) = wake_at.filter(|at| self.timer.as_ref().is_none_or(|timer| *at < timer.deadline().into_std()))
        {
            self.timer = Some(Box::pin(sleep_until(at.into())));
        }
    }

    fn poll_done(&mut self, task: &mut task::Context<'_>) -> Option<Done> {
        let ended = self.work.poll_ended(task).or_else(|| self.feed_read.poll_ended(task));
        ended.or_else(|| self.timer.take_if(|timer| timer.poll_unpin(task).is_ready()).map(|_| Done::TimeIsUp))
    }
}

/// The actor's one spawned future. It hands the results of the work to the actor, and has it start more.
struct Driver;

impl ActorFuture<DeliveryActor> for Driver {
    type Output = ();

    fn poll(
        self: Pin<&mut Self>,
        actor: &mut DeliveryActor,
        ctx: &mut Context<DeliveryActor>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        let (began, mut turns) = (Instant::now(), 0u32);
        let state = loop {
            turns += 1;
            if !ctx.state().alive() {
                break Poll::Ready(());
            } else if turns.is_multiple_of(8) && began.elapsed() > TIME_SLICE {
                task.waker().wake_by_ref();
                break Poll::Pending;
            }
            // All that is ready is handled before the next steps, so that outcomes share a save.
            match actor.poll_done(task) {
                Some(done) => actor.handle(done, ctx),
                None if std::mem::take(&mut actor.has_news) => actor.start_steps(ctx),
                None => break Poll::Pending,
            }
        };
        let now = Instant::now();
        actor.assignment.share.charge(now - began, now);
        state
    }
}
