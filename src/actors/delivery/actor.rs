//! Carries out what a subscription's [`Schedule`] decides. It decides nothing itself.

use std::pin::Pin;
use std::rc::Rc;
use std::task::{self, Poll};
use std::time::Instant;

use actix::{Actor, ActorContext, ActorFuture, AsyncContext, Context, Handler, Message};
use futures_util::FutureExt;
use tokio::time::{Sleep, sleep, sleep_until};

use super::assignment::{Assignment, Backoff};
use super::sender::{Sender, Sent};
use super::work::{Many, Single};
use super::{database, report};
use crate::actors::crash;
use crate::actors::messages::Reload;
use crate::actors::trouble::Trouble;
use crate::clock;
use crate::model::attempt::ErrorCode;
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::page::NextPage;
use crate::model::progress::Command;
use crate::model::schedule::{ErasureCheck, ErasureFindings, Flight, LaneRead, Loaded, Permit, Schedule, Step};
use crate::outbound::keys::SECRET_FRESHNESS;

/// The failures that a changed secret, certificate or authority may fix.
const SECRET_FAILURES: &[ErrorCode] = &[ErrorCode::Secret, ErrorCode::Http4xx];
const ACCESS_FAILURES: &[ErrorCode] = &[ErrorCode::Secret, ErrorCode::Http4xx, ErrorCode::Tls, ErrorCode::Auth];

pub struct DeliveryActor {
    assignment: Rc<Assignment>,
    /// `None` until the first load has ended.
    schedule: Option<Box<Schedule>>,
    /// Whether the subscription changed during the first load.
    missed_a_change: bool,
    /// Whether a message has come since the schedule was last asked what to do.
    has_news: bool,
    sender: Sender,
    work: Many<Done>,
    /// Apart from the other work, because a new one replaces it.
    feed_read: Single<Done>,
    timer: Option<Pin<Box<Sleep>>>,
    awaits_lease: bool,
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
    CommandRead(Option<Box<(Command, Event)>>),
    AttemptEnded(Flight, Result<Sent, Trouble>),
    /// The pauses after our own trouble.
    MaySaveAgain,
    MaySendAgain(Flight),
    LeaseRenewed,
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
        if self.sender.follow_network() {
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
            let schedule = self.schedule.insert(Box::new(Schedule::new(*loaded, now)));
            if watches_files(schedule) {
                self.sender.follow_files(schedule.subscription());
            }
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
                schedule.saved(now, |record| report::log(assignment, record));
            }
            Done::Saved(Ok(false)) | Done::MaySaveAgain => schedule.save_unconfirmed(),
            Done::Saved(Err(trouble)) => {
                let pause = self.saving.failed(assignment, &trouble);
                self.work.push(sleep(pause).map(|()| Done::MaySaveAgain));
            }
            Done::PageRead(next) => schedule.page_read(next),
            Done::OpenRead(asked, events) => schedule.open_read(&asked, events),
            Done::LaneRead(read, events, through) => schedule.lane_read(read, events, through),
            Done::ErasedRead(read) => schedule.erased_read(&read.0, read.1),
            Done::CommandRead(next) => schedule.command_read(next.map(|next| *next)),
            Done::AttemptEnded(flight, Ok(Sent { attempt, client })) => {
                crash::point(format_args!("unsaved-{}", assignment.id));
                self.sending = Backoff::default();
                client.into_iter().for_each(|client| self.sender.keep(client, now.steady));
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
            Done::TimeIsUp => {
                if watches_files(schedule) && self.sender.follow_files(schedule.subscription()) {
                    schedule.retry_now_after(fixable_by_files(schedule), now);
                }
            }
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
            sender: Sender::new(&assignment.context),
            work: Many::new(),
            feed_read: Single::new(),
            timer: None,
            awaits_lease: false,
            saving: Backoff::default(),
            sending: Backoff::default(),
        }
    }

    fn start_work(&mut self, work: impl AsyncFnOnce(Rc<Assignment>) -> Done + 'static) {
        let assignment = self.assignment.clone();
        self.work.push(async move { work(assignment).await });
    }

    /// Starts all the work that the schedule has now.
    fn start_steps(&mut self, ctx: &mut Context<Self>) {
        crash::point(format_args!("delivery-{}", self.assignment.id));
        let (is_ending, now) = (self.assignment.is_ending.get(), clock::moment());
        let permit = match self.assignment.context.lease.allows_a_request() {
            _ if is_ending => Permit::Stop,
            true => Permit::Send,
            false => Permit::Wait,
        };
        loop {
            let Some(schedule) = &mut self.schedule else {
                if is_ending {
                    ctx.stop();
                }
                return;
            };
            match schedule.next(now, permit) {
                Step::Send { flight, first, rest } => {
                    let attempt = self.sender.send(schedule.subscription(), flight.trigger, &first, &rest);
                    self.work.push(attempt.map(|sent| Done::AttemptEnded(flight, sent)));
                }
                Step::Load(version) => {
                    let known = Some((version, schedule.subscription().clone()));
                    self.start_work(async |it| Done::Loaded(database::load(&it, known).await.map(Box::new)));
                }
                Step::Save(save) => {
                    let subscription = schedule.subscription().clone();
                    self.start_work(async move |it| Done::Saved(database::save(&it, save, &subscription).await));
                }
                Step::ReadFeed(after) => {
                    let (it, erasure) = (self.assignment.clone(), schedule.last_erasure());
                    self.feed_read
                        .replace(async move { Done::PageRead(database::next_page(&it, after, erasure).await) });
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
                    self.start_work(async move |it| {
                        Done::CommandRead(database::next_command(&it, &to).await.map(Box::new))
                    })
                }
                Step::Wait(until) => return self.wait(until, permit, now.steady),
                Step::Stop => return ctx.stop(),
            }
        }
    }

    fn wait(&mut self, until: Option<Instant>, permit: Permit, now: Instant) {
        if permit == Permit::Wait && !std::mem::replace(&mut self.awaits_lease, true) {
            self.start_work(async |it| it.context.lease.until_valid().map(|()| Done::LeaseRenewed).await);
        }
        let Some(schedule) = &self.schedule else { return };
        if schedule.is_at_rest() {
            // The request that met trouble is no longer to be made.
            self.sending = Backoff::default();
        }
        let secret_check = watches_files(schedule).then(|| now + SECRET_FRESHNESS);
        let wake_at = [until, secret_check, self.sender.close_idle(now)].into_iter().flatten().min();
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
        while ctx.state().alive() {
            // All that is ready is handled before the next steps, so that outcomes share a save.
            match actor.poll_done(task) {
                Some(done) => actor.handle(done, ctx),
                None if std::mem::take(&mut actor.has_news) => actor.start_steps(ctx),
                None => return Poll::Pending,
            }
        }
        Poll::Ready(())
    }
}
