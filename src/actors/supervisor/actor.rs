//! The supervisor's actor, which keeps the running actors in line with the files and the database. It runs one job,
//! such as a join or a change of leases, at a time.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture};
use tokio::time::{sleep, timeout};

use super::files::{self, Reloader};
use super::lease_assignment::{self, ClusterState, LEASES_AT_ONCE, LeaseBalancer};
use super::membership::{self, DeclareReason, StoredDeclaration};
use super::owner_index::OwnerIndex;
use super::state::{Declaration, Phase, SupervisorState};
use super::{children, heartbeat};
use crate::actors::address::start_work;
use crate::actors::crash;
use crate::actors::error::WorkerError;
use crate::actors::health::Problem;
use crate::actors::kind::ActorKind;
use crate::actors::messages::SupervisorMessage;
use crate::actors::restart::Child;
use crate::actors::system::System;
use crate::config::{ConfigSnapshot, Problems};
use crate::model::cluster::continuity::Continuity;
use crate::model::cluster::silence::LastHeartbeat;
use crate::store::cluster::leases;
use crate::store::{self, Conn, StoreError};

/// A series of jobs that took longer than this is followed by a pause of twice its length, up to a limit.
const BRIEF_WORK: Duration = Duration::from_millis(5);
const MAX_PAUSE_AFTER_WORK: Duration = Duration::from_millis(250);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(250);
/// How long a stopping worker waits for a database that is down, when it has nothing more to save.
const LEAVING_TIMEOUT: Duration = Duration::from_secs(2);

pub struct SupervisorActor {
    state: Rc<SupervisorState>,
    core_actors: Vec<Child>,
    /// `None` until the worker has joined the others.
    member: Option<Member>,
    balancer: LeaseBalancer,
    reloader: Reloader,
    pending: Pending,
    job: Option<SpawnHandle>,
    /// When the current series of jobs began.
    busy_since: Option<Instant>,
    has_left: bool,
}

/// The state that exists only while the worker is registered in the database.
struct Member {
    continuity: Continuity,
    heartbeat: SpawnHandle,
    _maintenance_actors: Vec<Child>,
    has_announced_leaving: bool,
}

/// The jobs that wait for the current one to end.
#[derive(Default)]
struct Pending {
    expired_peers: Option<Vec<LastHeartbeat>>,
    survey: bool,
    /// Makes the next survey read every subscription, not only the changed ones.
    survey_all: bool,
}

#[derive(Message)]
#[rtype("()")]
enum JobResult {
    Joined(Result<StoredDeclaration, Problems>),
    Declared(Rc<Declaration>, Result<StoredDeclaration, Problems>),
    Surveyed(ClusterState),
    /// Leases or workers may have changed, so another survey is needed.
    Changed,
    Failed(WorkerError),
    Paused,
    Ready,
    AnnouncedLeaving,
    Left,
}

#[derive(Message)]
#[rtype("()")]
struct LeasesLost;

/// The result of a poll of the files. It holds a reading if they were read.
#[derive(Message)]
#[rtype("()")]
struct FilesPolled(Option<ConfigSnapshot>);

impl Actor for SupervisorActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.core_actors = children::start_core_actors(self.state.system());
        ctx.run_interval(files::POLL_INTERVAL, |this, ctx| {
            this.poll_files(ctx);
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
                self.pending.survey = true;
                self.pending.survey_all = true;
                self.balancer.delivery_actors.reload(|_| true);
            }
            SupervisorMessage::PeersExpired(peers) => self.pending.expired_peers = Some(peers),
            SupervisorMessage::ReloadFiles => {
                self.reloader.must_read = true;
                self.poll_files(ctx);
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

impl Handler<FilesPolled> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, FilesPolled(reading): FilesPolled, ctx: &mut Context<Self>) {
        self.reloader.end_poll(reading);
        self.advance(ctx);
    }
}

impl Handler<JobResult> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, result: JobResult, ctx: &mut Context<Self>) {
        self.job = None;
        match result {
            JobResult::Joined(Ok(declared)) => self.become_member(declared, ctx),
            JobResult::Joined(Err(problems)) => {
                self.state.phase.send_replace(Phase::Refused(problems));
                self.state.is_stopping.set(true);
            }
            JobResult::Declared(declaration, result) => {
                self.pending.survey = true;
                match result {
                    Ok(declared) => {
                        membership::activate(&self.state, &self.balancer.delivery_actors, declared.subscriptions);
                        self.state.declaration.replace(declaration);
                        self.reloader.note_declared(Problems::default());
                    }
                    Err(problems) => self.reloader.note_declared(problems),
                }
            }
            JobResult::Surveyed(survey) => match self.balancer.follow_plan(&self.state, survey) {
                Some(changes) => self.start_job(ctx, async |state| {
                    lease_assignment::change_leases(state.system(), changes).await?;
                    Ok(JobResult::Changed)
                }),
                None => self.finish_changes(ctx),
            },
            JobResult::Changed => self.pending.survey = true,
            JobResult::Failed(error) => self.pause_after(&error, ctx),
            JobResult::Paused => {}
            JobResult::Ready => _ = self.state.phase.send_replace(Phase::Ready),
            JobResult::AnnouncedLeaving => {
                if let Some(member) = &mut self.member {
                    member.has_announced_leaving = true;
                }
            }
            JobResult::Left => {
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
        state.forget_membership();
        let mut reloader = Reloader::default();
        // The previous supervisor may have crashed between reading the files and applying them.
        reloader.must_read = !state.is_starting();
        Self {
            state: state.clone(),
            core_actors: Vec::new(),
            member: None,
            balancer: LeaseBalancer::default(),
            reloader,
            pending: Pending::default(),
            job: None,
            busy_since: None,
            has_left: false,
        }
    }

    /// Starts the next job, if none is under way.
    fn advance(&mut self, ctx: &mut Context<Self>) {
        if let Some(member) = &self.member {
            let continuity = self.state.system().continuity();
            if !continuity.is_some_and(|now| now.continues(&member.continuity)) {
                self.drop_membership(ctx);
            }
        }
        if self.job.is_some() || self.has_left {
            return;
        }
        if self.state.is_stopping.get() {
            self.hand_over(ctx);
        } else if self.member.is_some() {
            self.start_next_job(ctx);
        } else {
            self.start_job(ctx, async |state| {
                let declaration = state.declaration.borrow().clone();
                membership::declare(&state, &declaration, DeclareReason::Joining).await.map(JobResult::Joined)
            });
        }
    }

    /// Starts a poll of the files. It runs beside the jobs, so that a hanging disk does not stop leases from being
    /// handled.
    fn poll_files(&mut self, ctx: &mut Context<Self>) {
        if let Some(poll) = self.reloader.begin_poll(&self.state) {
            start_work(self, ctx, async move { FilesPolled(poll.await) });
        }
    }

    fn start_next_job(&mut self, ctx: &mut Context<Self>) {
        crash::point(ActorKind::Supervisor);
        if let Some(invalid) = self.reloader.apply(&self.state, &self.balancer.delivery_actors) {
            ctx.spawn(files::report(&self.state, invalid).into_actor(self));
        }
        if let Some(peers) = self.pending.expired_peers.take() {
            self.start_job(ctx, async move |state| {
                manage(state.system(), async |conn| leases::reap(conn, &peers).await).await
            });
        } else if let Some(declaration) = self.reloader.next_declaration().map(Rc::new) {
            self.start_job(ctx, async |state| {
                let result = membership::declare(&state, &declaration, DeclareReason::Reload).await?;
                Ok(JobResult::Declared(declaration, result))
            });
        } else if self.pending.survey {
            self.survey(ctx);
        }
    }

    /// Shuts down: releases each subscription as soon as its requests have ended, and leaves after the last.
    fn hand_over(&mut self, ctx: &mut Context<Self>) {
        self.balancer.delivery_actors.end_all();
        self.balancer.delivery_actors.forget_stopped();
        // Leaving frees all remaining leases in one statement, so few enough must be left for that to be quick.
        let has_more = !self.balancer.delivery_actors.is_empty()
            || self.balancer.index.count_of(self.state.system().worker) > LEASES_AT_ONCE;
        let Some(member) = self.member.as_ref().filter(|_| has_more) else {
            self.drop_membership(ctx);
            return self.start_job(ctx, async |state| {
                let system = state.system();
                let worker = state.system().worker;
                _ = timeout(LEAVING_TIMEOUT, manage(system, async |conn| leases::leave(conn, worker).await)).await;
                Ok(JobResult::Left)
            });
        };
        if !member.has_announced_leaving {
            self.start_job(ctx, async |state| {
                manage(state.system(), async |conn| leases::begin_leaving(conn, state.system().worker).await).await?;
                Ok(JobResult::AnnouncedLeaving)
            });
        } else if self.pending.survey {
            self.survey(ctx);
        }
    }

    fn start_job(
        &mut self,
        ctx: &mut Context<Self>,
        job: impl AsyncFnOnce(Rc<SupervisorState>) -> Result<JobResult, WorkerError> + 'static,
    ) {
        let state = self.state.clone();
        let limit = if state.is_stopping.get() && self.member.is_some() { LEAVING_TIMEOUT } else { Duration::MAX };
        if self.busy_since.is_none() {
            self.busy_since = Some(Instant::now());
        }
        self.job = Some(start_work(self, ctx, async move {
            match timeout(limit, job(state)).await {
                Ok(Ok(result)) => result,
                Ok(Err(error)) => JobResult::Failed(error),
                // The job may or may not have taken effect.
                Err(_) => JobResult::Changed,
            }
        }));
    }

    fn pause(&mut self, time: Duration, ctx: &mut Context<Self>) {
        self.busy_since = None;
        self.job = Some(start_work(self, ctx, async move {
            sleep(time).await;
            JobResult::Paused
        }));
    }

    fn pause_after(&mut self, error: &WorkerError, ctx: &mut Context<Self>) {
        error.log(ActorKind::Supervisor.as_str());
        let is_wrong_key = matches!(error, WorkerError::Store(StoreError::Key(_)));
        let problem = if is_wrong_key { Problem::SecretKey } else { Problem::LeaseAssignment };
        self.state.system().health.mark_if(&mut self.state.marks.borrow_mut().lease_assignment, problem, Some(error));
        self.pending.survey = true;
        self.pause(PAUSE_AFTER_ERROR, ctx);
    }

    fn survey(&mut self, ctx: &mut Context<Self>) {
        self.pending.survey = false;
        if self.state.system().has_copy_hold() {
            lease_assignment::report_unowned(&self.state, &OwnerIndex::default(), true);
            return self.finish_changes(ctx);
        }
        if self.pending.survey_all {
            self.pending.survey_all = false;
            self.balancer.index.through = None;
        }
        let known = self.balancer.index.through;
        self.start_job(ctx, async move |state| {
            Ok(JobResult::Surveyed(lease_assignment::survey(state.system(), known).await?))
        });
    }

    /// Runs when the actors match the files and the database. Reports a finished reload, or that the worker is ready.
    fn finish_changes(&mut self, ctx: &mut Context<Self>) {
        self.state.marks.borrow_mut().lease_assignment = None;
        if let Some(reading) = self.reloader.take_unreported() {
            ctx.spawn(files::report(&self.state, reading).into_actor(self));
        }
        let took = self.busy_since.take().map_or(Duration::ZERO, |since| since.elapsed());
        if self.state.is_starting() && !self.state.is_stopping.get() {
            self.start_job(ctx, async |state| {
                state.delivery.lease.until_first_renewed().await;
                files::report_start(&state).await;
                Ok(JobResult::Ready)
            });
            self.busy_since = None;
        } else if took > BRIEF_WORK && !self.state.is_stopping.get() {
            // A stream of changes to many subscriptions must leave time for delivering.
            self.pause((2 * took).min(MAX_PAUSE_AFTER_WORK), ctx);
        }
    }

    fn become_member(
        &mut self,
        StoredDeclaration { continuity, subscriptions }: StoredDeclaration,
        ctx: &mut Context<Self>,
    ) {
        let state = self.state.clone();
        membership::activate(&state, &self.balancer.delivery_actors, subscriptions);
        state.delivery.lease.set_copy_hold(continuity.copy_hold);
        state.joined_floor.set(Some(continuity.base_floor));
        // The housekeeper starts only after the join, or it could delete a detached subscription that the file declares
        // again. It does not run under a copy hold, when the database must keep all its data.
        let maintenance_actors =
            if continuity.copy_hold { Vec::new() } else { children::start_maintenance_actors(state.system()) };
        let heartbeat = start_work(self, ctx, async move {
            heartbeat::run(&state).await;
            LeasesLost
        });
        self.member = Some(Member {
            continuity,
            heartbeat,
            _maintenance_actors: maintenance_actors,
            has_announced_leaving: false,
        });
        self.pending.survey = true;
    }

    /// Drops the DeliveryActors at once, without saving. Their pages, cursors and definitions may be among what the
    /// database has lost.
    fn drop_membership(&mut self, ctx: &mut Context<Self>) {
        let Some(member) = self.member.take() else { return };
        if let Some(job) = self.job.take() {
            ctx.cancel_future(job);
        }
        ctx.cancel_future(member.heartbeat);
        self.state.forget_membership();
        self.balancer = LeaseBalancer::default();
    }
}

async fn manage(
    system: &Arc<System>,
    change: impl AsyncFnOnce(&mut Conn) -> store::Result<()>,
) -> Result<JobResult, WorkerError> {
    store::manage(&mut system.pools.shared.get().await?, change).await?;
    Ok(JobResult::Changed)
}
