//! Keeps the running actors in line with the files and the database. It has one job under way at a time.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture};
use tokio::time::{sleep, timeout};

use super::directory::Directory;
use super::membership::{self, Declared, Occasion};
use super::sharing::{self, LEASES_AT_ONCE, Sharing, Survey};
use super::state::{Declaration, Phase, SupervisorState};
use super::{files, heartbeat};
use crate::actors::address::{Address, start_work};
use crate::actors::crash;
use crate::actors::feed::FeedActor;
use crate::actors::health::Problem;
use crate::actors::housekeeper::{self, HousekeeperActor};
use crate::actors::kind::ActorKind;
use crate::actors::mailer::{self, MailerActor};
use crate::actors::messages::SupervisorMessage;
use crate::actors::metrics::MetricsActor;
use crate::actors::recorder::RecorderActor;
use crate::actors::restart::{Child, supervise};
use crate::actors::sequencer::SequencerActor;
use crate::actors::system::System;
use crate::actors::trouble::Trouble;
use crate::config::{Problems, Reading};
use crate::model::history::History;
use crate::store::{self, Conn, leases};

/// A file is read after two looks that agree, so an edit is in force within about a second.
const LOOK: Duration = Duration::from_millis(250);
const PAUSE_AFTER_TROUBLE: Duration = Duration::from_millis(250);
/// How long a stopping worker waits for a database that is away, when it has nothing more to save.
const LEAVING_PATIENCE: Duration = Duration::from_secs(2);

pub struct SupervisorActor {
    state: Rc<SupervisorState>,
    core_actors: Vec<Child>,
    /// `None` until the worker has joined the others.
    member: Option<Member>,
    sharing: Sharing,
    is_looking_at_files: bool,
    pending: Pending,
    job: Option<SpawnHandle>,
    /// When the present run of jobs began.
    busy_since: Option<Instant>,
    has_left: bool,
}

struct Member {
    history: History,
    heartbeat: SpawnHandle,
    /// The housekeeper and the mailer.
    _chores: Vec<Child>,
    has_announced_leaving: bool,
}

/// The work that waits for its turn, in the order in which it is done.
#[derive(Default)]
struct Pending {
    read_files: bool,
    reading: Option<Reading>,
    remove_expired_peers: bool,
    declare: Option<Reading>,
    survey: bool,
    /// The next survey reads every subscription.
    survey_all: bool,
    /// Files that are in force once the survey is done.
    report: Option<Reading>,
}

#[derive(Message)]
#[rtype("()")]
enum Done {
    Joined(Result<Declared, Problems>),
    Declared(Rc<Declaration>, Result<Declared, Problems>),
    Surveyed(Survey),
    /// Leases or workers were changed, so they must be surveyed again.
    Changed,
    Failed(Trouble),
    Paused,
    Ready,
    AnnouncedLeaving,
    Left,
}

#[derive(Message)]
#[rtype("()")]
struct LeasesLost;

/// It has a reading if the files were read.
#[derive(Message)]
#[rtype("()")]
struct LookedAtFiles(Option<Reading>);

impl Actor for SupervisorActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let system = self.state.system();
        macro_rules! start {
            ($address:ident, $actor:ident) => {{
                let shared = system.clone();
                Child::spawn(supervise(system, &system.$address, None, move || $actor::new(&shared)))
            }};
        }
        self.core_actors = vec![
            start!(metrics, MetricsActor),
            start!(feed, FeedActor),
            start!(recorder, RecorderActor),
            start!(sequencer, SequencerActor),
        ];
        ctx.run_interval(LOOK, |this, ctx| {
            this.look_at_files(ctx);
            this.advance(ctx);
        });
        self.advance(ctx);
    }
}

impl Handler<SupervisorMessage> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, message: SupervisorMessage, ctx: &mut Context<Self>) {
        match message {
            SupervisorMessage::Changed | SupervisorMessage::Stop => self.pending.survey = true,
            SupervisorMessage::DatabaseRestarted => {
                (self.pending.survey, self.pending.survey_all) = (true, true);
                self.sharing.roster.reload(|_| true);
            }
            SupervisorMessage::PeerExpired => self.pending.remove_expired_peers = true,
            SupervisorMessage::ReloadFiles => {
                self.pending.read_files = true;
                self.look_at_files(ctx);
            }
            SupervisorMessage::Ping(reply) => _ = reply.send(Ok(())),
        }
        self.advance(ctx);
    }
}

impl Handler<LeasesLost> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, _: LeasesLost, ctx: &mut Context<Self>) {
        tracing::warn!(code = "worker.leases_lost");
        self.drop_membership(ctx);
        self.advance(ctx);
    }
}

impl Handler<LookedAtFiles> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, LookedAtFiles(reading): LookedAtFiles, ctx: &mut Context<Self>) {
        self.is_looking_at_files = false;
        self.pending.reading = reading.or(self.pending.reading.take());
        self.advance(ctx);
    }
}

impl Handler<Done> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, done: Done, ctx: &mut Context<Self>) {
        self.job = None;
        match done {
            Done::Joined(Ok(declared)) => self.become_member(declared, ctx),
            Done::Joined(Err(problems)) => {
                self.state.phase.send_replace(Phase::Refused(problems));
                self.state.is_stopping.set(true);
            }
            Done::Declared(declaration, result) => {
                (self.pending.survey, self.pending.report) = (true, self.pending.declare.take());
                match result {
                    Ok(declared) => {
                        membership::put_in_force(&self.state, &self.sharing.roster, declared.subscriptions);
                        self.state.declaration.replace(declaration);
                    }
                    Err(problems) => self.pending.report.iter_mut().for_each(|it| it.problems = problems.clone()),
                }
            }
            Done::Surveyed(survey) => match self.sharing.follow_plan(&self.state, survey) {
                Some(changes) => self.start_job(ctx, async |state| {
                    Ok(sharing::change_leases(state.system(), changes).await.map(|()| Done::Changed)?)
                }),
                None => self.settle(ctx),
            },
            Done::Changed => self.pending.survey = true,
            Done::Failed(trouble) => self.pause_after(&trouble, ctx),
            Done::Paused => {}
            Done::Ready => _ = self.state.phase.send_replace(Phase::Ready),
            Done::AnnouncedLeaving => self.member.iter_mut().for_each(|member| member.has_announced_leaving = true),
            Done::Left => {
                self.has_left = true;
                if !matches!(*self.state.phase.borrow(), Phase::Refused(_)) {
                    self.state.phase.send_replace(Phase::Left);
                }
            }
        }
        self.advance(ctx);
    }
}

impl SupervisorActor {
    pub fn new(state: &Rc<SupervisorState>) -> Self {
        state.delivery.lease.end();
        state.delivery.heard_of.set(0);
        // The supervisor before this one may have read the files and got no further.
        let pending = Pending { read_files: !state.is_starting(), ..Pending::default() };
        let (core_actors, sharing) = Default::default();
        Self {
            state: state.clone(),
            core_actors,
            member: None,
            sharing,
            is_looking_at_files: false,
            pending,
            job: None,
            busy_since: None,
            has_left: false,
        }
    }

    /// Starts the next job, if none is under way.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        let history = self.state.system().history();
        if self.member.as_ref().is_some_and(|member| !history.is_some_and(|now| now.continues(&member.history))) {
            self.drop_membership(ctx);
        }
        if self.job.is_some() || self.has_left {
            return;
        }
        match (&self.member, self.state.is_stopping.get()) {
            (None, false) => self.start_job(ctx, async |state| {
                let declaration = state.declaration.borrow().clone();
                membership::declare(&state, &declaration, Occasion::Joining).await.map(Done::Joined)
            }),
            (Some(_), false) => self.serve(ctx),
            (_, true) => self.hand_over(ctx),
        }
    }

    /// It is no job, so that a disk which hangs does not stop the sharing.
    fn look_at_files(&mut self, ctx: &mut Context<Self>) {
        if !self.state.is_starting()
            && !self.state.is_stopping.get()
            && !std::mem::replace(&mut self.is_looking_at_files, true)
        {
            let (state, must_read) = (self.state.clone(), std::mem::take(&mut self.pending.read_files));
            start_work(self, ctx, async move { LookedAtFiles(files::look(&state, must_read).await) });
        }
    }

    fn serve(&mut self, ctx: &mut Context<Self>) {
        crash::point(ActorKind::Supervisor);
        let take = std::mem::take::<bool>;
        if let Some(reading) = self.pending.reading.take() {
            files::apply_network(&self.state, &self.sharing.roster, &reading);
            (self.pending.declare, self.pending.report) = (None, None);
            match reading.problems.0.is_empty() {
                true => self.pending.declare = Some(reading),
                false => _ = ctx.spawn(files::report(&self.state, reading).into_actor(self)),
            }
        }
        if take(&mut self.pending.remove_expired_peers) {
            self.start_job(ctx, async |state| manage(state.system(), leases::reap).await);
        } else if let Some(Reading { file, detached, .. }) = &self.pending.declare {
            let declaration = Rc::new(Declaration { file: file.clone(), detached: detached.clone() });
            self.start_job(ctx, async |state| {
                let result = membership::declare(&state, &declaration, Occasion::Reload).await?;
                Ok(Done::Declared(declaration, result))
            });
        } else if take(&mut self.pending.survey) {
            self.survey(ctx);
        }
    }

    /// Gives up each subscription as soon as its requests have ended, and leaves after the last.
    fn hand_over(&mut self, ctx: &mut Context<Self>) {
        self.sharing.roster.end_all();
        self.sharing.roster.forget_stopped();
        // The last step frees all that is left in one statement, which must be quick.
        let has_more = !self.sharing.roster.is_empty()
            || self.sharing.directory.count_of(self.state.system().worker) > LEASES_AT_ONCE;
        let Some(member) = self.member.as_ref().filter(|_| has_more) else {
            self.drop_membership(ctx);
            return self.start_job(ctx, async |state| {
                let (system, worker) = (state.system(), state.system().worker);
                _ = timeout(LEAVING_PATIENCE, manage(system, async |conn| leases::leave(conn, worker).await)).await;
                Ok(Done::Left)
            });
        };
        if !member.has_announced_leaving {
            self.start_job(ctx, async |state| {
                manage(state.system(), async |conn| leases::begin_leaving(conn, state.system().worker).await).await?;
                Ok(Done::AnnouncedLeaving)
            });
        } else if std::mem::take(&mut self.pending.survey) {
            self.survey(ctx);
        }
    }

    fn start_job(
        &mut self,
        ctx: &mut Context<Self>,
        job: impl AsyncFnOnce(Rc<SupervisorState>) -> Result<Done, Trouble> + 'static,
    ) {
        let state = self.state.clone();
        let patience = if state.is_stopping.get() && self.member.is_some() { LEAVING_PATIENCE } else { Duration::MAX };
        self.busy_since.get_or_insert_with(Instant::now);
        self.job = Some(start_work(self, ctx, async move {
            timeout(patience, job(state)).await.unwrap_or(Ok(Done::Changed)).unwrap_or_else(Done::Failed)
        }));
    }

    fn pause(&mut self, time: Duration, ctx: &mut Context<Self>) {
        self.busy_since = None;
        self.job = Some(start_work(self, ctx, async move {
            sleep(time).await;
            Done::Paused
        }));
    }

    fn pause_after(&mut self, trouble: &Trouble, ctx: &mut Context<Self>) {
        trouble.log(ActorKind::Supervisor.as_str());
        self.state.system().health.mark_if(&mut self.state.marks.borrow_mut().sharing, Problem::Sharing, Some(trouble));
        self.pending.survey = true;
        self.pause(PAUSE_AFTER_TROUBLE, ctx);
    }

    fn survey(&mut self, ctx: &mut Context<Self>) {
        if self.state.system().is_held() {
            sharing::report_the_unowned(&self.state, &Directory::default(), true);
            return self.settle(ctx);
        }
        if std::mem::take(&mut self.pending.survey_all) {
            self.sharing.directory.through = None;
        }
        let known = self.sharing.directory.through;
        self.start_job(ctx, async move |state| Ok(Done::Surveyed(sharing::survey(state.system(), known).await?)));
    }

    /// The actors are as the files and the database want them.
    fn settle(&mut self, ctx: &mut Context<Self>) {
        self.state.marks.borrow_mut().sharing = None;
        if let Some(reading) = self.pending.report.take() {
            ctx.spawn(files::report(&self.state, reading).into_actor(self));
        }
        let took = self.busy_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        if self.state.is_starting() && !self.state.is_stopping.get() {
            self.start_job(ctx, async |state| {
                state.delivery.lease.until_first_renewed().await;
                files::report_start(&state).await;
                Ok(Done::Ready)
            });
            self.busy_since = None;
        } else if took > Duration::from_millis(5) && !self.state.is_stopping.get() {
            // A stream of changes to many subscriptions must leave time for delivering.
            self.pause((2 * took).min(LOOK), ctx);
        }
    }

    fn become_member(&mut self, Declared { history, subscriptions }: Declared, ctx: &mut Context<Self>) {
        let (state, system) = (self.state.clone(), self.state.system().clone());
        membership::put_in_force(&state, &self.sharing.roster, subscriptions);
        state.delivery.lease.set_held(history.held);
        state.joined_floor.set(Some(history.floor));
        // Not before, or it could forget a subscription that the file has brought back. A database that is held
        // keeps all it has.
        let mut chores = Vec::new();
        if !history.held {
            let (address, shared) = (Address::<housekeeper::Due>::new(ActorKind::Housekeeper), system.clone());
            chores.push(Child::spawn(supervise(&system, &address, None, move || HousekeeperActor::new(&shared))));
            chores.extend(system.settings.portal.mail.clone().map(|mail| {
                let (address, shared) = (Address::<mailer::Due>::new(ActorKind::Mailer), system.clone());
                Child::spawn(supervise(&system, &address, None, move || MailerActor::new(&shared, &mail)))
            }));
        }
        let heartbeat = start_work(self, ctx, async move {
            heartbeat::run(&state).await;
            LeasesLost
        });
        self.member = Some(Member { history, heartbeat, _chores: chores, has_announced_leaving: false });
        self.pending.survey = true;
    }

    /// Drops the DeliveryActors at once. Their pages, cursors and definitions may be from a history that is lost.
    fn drop_membership(&mut self, ctx: &mut Context<Self>) {
        let Some(member) = self.member.take() else { return };
        self.job.take().into_iter().chain([member.heartbeat]).for_each(|work| _ = ctx.cancel_future(work));
        self.state.delivery.lease.end();
        self.state.delivery.heard_of.set(0);
        self.sharing = Sharing::default();
    }
}

async fn manage(
    system: &Arc<System>,
    change: impl AsyncFnOnce(&mut Conn) -> store::Result<()>,
) -> Result<Done, Trouble> {
    store::manage(&mut system.pools.shared.get().await?, change).await?;
    Ok(Done::Changed)
}
