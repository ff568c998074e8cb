//! Starts, replaces and stops every other actor. They end with it: if it crashes, the next one
//! joins the workers anew and starts from the stored cursors.

mod coordinator;
mod heartbeat;
mod membership;
mod roster;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, AsyncContext, Context, Handler, Message, WrapFuture};
use tokio::sync::{Notify, watch};

use self::coordinator::Coordinator;
use super::delivery::Depot;
use super::feed::FeedActor;
use super::health::Mark;
use super::mail::{Asked, Question};
use super::metrics::MetricsActor;
use super::recorder::RecorderActor;
use super::restart::{Child, supervise};
use super::sequencer::SequencerActor;
use super::{System, watchdog};
use crate::config::ledger::Detachment;
use crate::config::webhooks::WebhooksFile;
use crate::config::{Configuration, Problems, Root, Watcher};
use crate::model::attempt::REQUEST_DEADLINE;
use crate::model::token::TokenHash;
use crate::outbound::resolver::Resolver;

/// For the last request, and then for saving it. More would only wait for a database that is away.
const STOP_PATIENCE: Duration = REQUEST_DEADLINE.saturating_add(Duration::from_secs(3));

#[derive(Clone)]
enum Phase {
    Starting,
    Refused(Problems),
    Ready,
    Left,
}

/// What a supervisor hands on to the one that replaces it.
struct Estate {
    depot: Rc<Depot>,
    watcher: RefCell<Watcher>,
    /// The last right subscription file, and the positions to forget with it.
    declared: RefCell<Rc<(WebhooksFile, Vec<Detachment>)>>,
    root: Root,
    root_identity: Option<String>,
    admin_token: Option<TokenHash>,
    marks: RefCell<Marks>,
    phase: watch::Sender<Phase>,
    stop: Cell<bool>,
    reload: Cell<bool>,
    /// Subscriptions or leases have changed since they were last read.
    changed: Cell<bool>,
    nudge_all: Cell<bool>,
    reap: Cell<bool>,
    wake: Notify,
}

/// The problems that the supervisor looks after.
#[derive(Default)]
struct Marks {
    sharing: Option<Mark>,
    configuration: Option<Mark>,
    file_missing: Option<Mark>,
    no_owner: Option<Mark>,
}

impl Estate {
    fn raise(&self, flag: &Cell<bool>) {
        flag.set(true);
        self.wake.notify_one();
    }
}

pub struct Launch {
    pub system: Arc<System>,
    pub watcher: Watcher,
    pub configuration: Configuration,
    pub root: Root,
    /// Any worker that had this is dead.
    pub root_identity: Option<String>,
    /// Of the root's `admin.token`, which must go on working when the database has lost its row.
    pub admin_token: Option<TokenHash>,
}

impl Launch {
    pub fn start(self) -> anyhow::Result<Running> {
        let Self { system, watcher, configuration, root, root_identity, admin_token } = self;
        let Configuration { network, file, detached } = configuration;
        let depot = Depot {
            system: system.clone(),
            lease: Default::default(),
            network: network.into(),
            resolver: Rc::new(Resolver::new(system.settings.dns_server)?),
            keyring: Default::default(),
        };
        let estate = Rc::new(Estate {
            depot: Rc::new(depot),
            watcher: watcher.into(),
            declared: Rc::new((file, detached)).into(),
            root,
            root_identity,
            admin_token,
            marks: RefCell::default(),
            phase: watch::Sender::new(Phase::Starting),
            stop: false.into(),
            reload: false.into(),
            changed: false.into(),
            nudge_all: false.into(),
            reap: false.into(),
            wake: Notify::new(),
        });
        let inherited = estate.clone();
        let make = move || SupervisorActor { estate: inherited.clone(), children: Vec::new() };
        let supervisor = Child::spawn(supervise(&system, &system.supervisor, None, make));
        Ok(Running { estate, _tasks: [supervisor, Child::spawn(watchdog::raise_alerts(system))] })
    }
}

/// The actors run until this is dropped.
pub struct Running {
    estate: Rc<Estate>,
    _tasks: [Child; 2],
}

impl Running {
    /// Waits until the file's subscriptions exist, and this worker has begun its share.
    pub async fn ready(&self) -> Result<(), Problems> {
        match self.reach(|phase| !matches!(phase, Phase::Starting)).await {
            Phase::Refused(problems) => Err(problems),
            _ => Ok(()),
        }
    }

    pub fn reload(&self) {
        self.estate.raise(&self.estate.reload);
    }

    /// Finishes the requests in flight, saves them, and hands every subscription over.
    pub async fn stop(&self) {
        self.estate.raise(&self.estate.stop);
        _ = tokio::time::timeout(STOP_PATIENCE, self.reach(|phase| matches!(phase, Phase::Left))).await;
    }

    async fn reach(&self, wanted: fn(&Phase) -> bool) -> Phase {
        self.estate.phase.subscribe().wait_for(wanted).await.map_or(Phase::Left, |phase| phase.clone())
    }
}

pub(super) struct SupervisorActor {
    estate: Rc<Estate>,
    children: Vec<Child>,
}

impl Actor for SupervisorActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        let system = &self.estate.depot.system;
        macro_rules! child {
            ($slot:ident, $actor:ident) => {{
                let shared = system.clone();
                Child::spawn(supervise(system, &system.$slot, None, move || $actor::new(&shared)))
            }};
        }
        self.children = vec![
            child!(metrics, MetricsActor),
            child!(feed, FeedActor),
            child!(recorder, RecorderActor),
            child!(sequencer, SequencerActor),
        ];
        ctx.spawn(Coordinator::new(&self.estate).run().into_actor(self));
    }
}

pub(super) struct Ping;

impl Question for Ping {
    type Answer = ();
}

impl Handler<Asked<Ping>> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, Asked(Ping, reply): Asked<Ping>, _: &mut Context<Self>) {
        _ = reply.send(Ok(()));
    }
}

/// Subscriptions or leases have changed in the database.
#[derive(Message)]
#[rtype("()")]
pub(super) struct Changed {
    /// It has restarted, and may have lost the last cursors.
    pub everything: bool,
}

impl Handler<Changed> for SupervisorActor {
    type Result = ();

    fn handle(&mut self, Changed { everything }: Changed, _: &mut Context<Self>) {
        self.estate.raise(&self.estate.changed);
        self.estate.nudge_all.update(|all| all || everything);
    }
}
