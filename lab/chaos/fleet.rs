//! The workers and the database of a fault run, and how each kind of fault is caused.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rig::process::Signal;
use rig::proxy::Proxy;
use rig::wait::{WAIT_LIMIT, wait_until};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::Options;
use super::cluster::{Cluster, wait_for_sql_commit};
use super::schedule::{PAST_A_STATEMENT, PAST_THE_LEASE, PlannedFault, Resource};
use crate::common::database::Database;
use crate::common::new_scratch;
use crate::common::worker::{SharedLog, Worker, WorkerConfig, new_token};
use crate::traffic::history::{Fault, FaultKind, SUBSCRIPTIONS};
use crate::traffic::{Traffic, WORKERS, running};

/// A pause after a stall that lets a heartbeat through. Two stalls in a row would otherwise outlast the lease.
const REST_AFTER_STALL: Duration = Duration::from_secs(2);
const SHORT_RETENTION: [&str; 2] = ["--event-retention=3s", "--attempt-retention=3s"];

struct Member {
    config: WorkerConfig,
    proxy: Proxy,
    worker: Mutex<Worker>,
    /// The log of the current process. It can be read while a fault holds the lock on `worker`.
    log: RefCell<SharedLog>,
}

pub struct Fleet {
    members: Vec<Member>,
    cluster: Mutex<Cluster>,
    /// The publishers' way to the database, through a proxy that follows the primary.
    pub database: Database,
    _publishers_proxy: Proxy,
    entries: Vec<Value>,
    traffic: Rc<Traffic>,
}

impl Fleet {
    pub async fn start(options: &Options, traffic: Rc<Traffic>, entries: Vec<Value>) -> anyhow::Result<Self> {
        let (scratch, token) = (new_scratch(options.logs.as_deref())?, new_token());
        let (cluster, mut members) = (Cluster::start(scratch.clone()).await?, Vec::new());
        for number in 1..=WORKERS {
            let proxy = Proxy::start(cluster.backend.clone()).await?;
            let config = WorkerConfig {
                binary: options.binary.clone(),
                scratch: scratch.clone(),
                name: format!("worker-{number}"),
                database: Database::at(proxy.port),
                token: token.clone(),
                flags: SHORT_RETENTION.map(String::from).into(),
            };
            config.declare(entries.clone())?;
            let worker = config.start().await?;
            traffic.apis.borrow_mut().push(worker.api.clone());
            members.push(Member { config, proxy, log: worker.log.clone().into(), worker: worker.into() });
        }
        let proxy = Proxy::start(cluster.backend.clone()).await?;
        let database = Database::at(proxy.port);
        Ok(Self { members, cluster: cluster.into(), database, _publishers_proxy: proxy, entries, traffic })
    }

    /// Causes the faults of a round concurrently, and returns when all of them are over.
    pub async fn cause(&self, round: &[PlannedFault]) -> anyhow::Result<()> {
        let faults = round.iter().map(async |planned| {
            sleep(planned.delay).await;
            let random = &mut StdRng::seed_from_u64(planned.seed);
            match planned.resource() {
                Resource::Everything => return self.restore(planned.kind, random).await,
                Resource::Database => return self.hit_database(planned.kind, random).await,
                _ => {}
            }
            let cuts_off = [Resource::Database, Resource::Connections(planned.worker)];
            let may_be_cut_off = round.iter().any(|other| cuts_off.contains(&other.resource()));
            self.hit_worker(planned, may_be_cut_off, random).await
        });
        try_join_all(faults).await.map(drop)
    }

    async fn hit_database(&self, kind: FaultKind, random: &mut StdRng) -> anyhow::Result<()> {
        let (traffic, cluster) = (&self.traffic, &mut self.cluster.lock().await);
        let began = traffic.now();
        let (ended, healed) = if kind == FaultKind::DatabaseCrash {
            cluster.primary.crash().await?;
            let ended = traffic.now();
            cluster.primary.resume().await?;
            (ended, traffic.now())
        } else {
            if kind == FaultKind::LossyPromotion {
                cluster.lag_with_losses(traffic, Duration::from_millis(random.random_range(500..2000))).await?;
            } else {
                cluster.lag(Duration::from_millis(random.random_range(0..300))).await?;
            }
            let promotion = cluster.fail_over(traffic).await?;
            let outage = promotion.outage.clone();
            traffic.history.borrow_mut().promotions.push(promotion);
            outage.into_inner()
        };
        let subscriptions = (0..SUBSCRIPTIONS).collect();
        traffic.history.borrow_mut().faults.push(Fault { kind, worker: None, began, ended, healed, subscriptions });
        Ok(())
    }

    /// Takes a backup, lets newer events get their sequences, stops everything, and starts again from the backup with
    /// nothing left that has seen those events.
    async fn restore(&self, kind: FaultKind, random: &mut StdRng) -> anyhow::Result<()> {
        let (traffic, cluster) = (&self.traffic, &mut self.cluster.lock().await);
        let began = traffic.now();
        let backup = cluster.back_up(kind == FaultKind::ColdRestore).await?;
        wait_for_sql_commit(traffic).await?;
        sleep(Duration::from_millis(random.random_range(500..2000))).await;
        traffic.wait_for_sequences().await?;

        let ended = traffic.now();
        self.stop(if random.random() { Signal::SIGKILL } else { Signal::SIGTERM }).await?;
        let restore = cluster.restore(backup, traffic, ended).await?;
        traffic.history.borrow_mut().promotions.push(restore);
        for (place, member) in self.members.iter().enumerate() {
            member.config.remove_root()?;
            member.config.declare(self.entries.clone())?;
            self.restart(place, false).await?;
        }
        let (healed, subscriptions) = (traffic.now(), (0..SUBSCRIPTIONS).collect());
        traffic.history.borrow_mut().faults.push(Fault { kind, worker: None, began, ended, healed, subscriptions });
        // Until then, the next fault would hit a worker that has nothing to do.
        wait_until("the subscriptions to run again", async || {
            Ok(self.members.iter().map(|member| running(&member.log.borrow()).len()).sum::<usize>() == SUBSCRIPTIONS)
        })
        .await
    }

    async fn hit_worker(
        &self,
        planned: &PlannedFault,
        may_be_cut_off: bool,
        random: &mut StdRng,
    ) -> anyhow::Result<()> {
        let (kind, member, began) = (planned.kind, &self.members[planned.worker], self.traffic.now());
        let mut subscriptions = running(&member.log.borrow());
        match kind {
            FaultKind::Kill | FaultKind::Loss => member.worker.lock().await.end_cleanly(Signal::SIGKILL).await?,
            FaultKind::Sigterm => member.worker.lock().await.end_cleanly(Signal::SIGTERM).await?,
            FaultKind::Freeze => {
                member.worker.lock().await.signal(Signal::SIGSTOP)?;
                sleep(PAST_THE_LEASE).await;
            }
            FaultKind::Cut => member.proxy.cut(),
            FaultKind::Stall | FaultKind::Partition => {
                member.proxy.pause();
                sleep(if kind == FaultKind::Stall { PAST_A_STATEMENT } else { PAST_THE_LEASE }).await;
            }
            FaultKind::Reload => {
                // Some entries are left out, and the others edited.
                let mut entries = Vec::from_iter(self.entries.iter().filter(|_| random.random_ratio(2, 3)).cloned());
                entries.iter_mut().for_each(|entry| entry["name"] = json!(format!("edit {}", random.random::<u8>())));
                member.config.declare(entries)?;
            }
            _ => unreachable!("{kind:?} hits no single worker"),
        }
        let ended = self.traffic.now();
        // The log may not have been read to its end when the fault began.
        subscriptions.extend(running(&member.log.borrow()));
        subscriptions.sort_unstable();
        subscriptions.dedup();

        match kind {
            FaultKind::Kill | FaultKind::Loss | FaultKind::Sigterm => {
                let moment = Duration::from_millis(random.random_range(0..500));
                sleep(if kind == FaultKind::Loss { PAST_THE_LEASE } else { moment }).await;
                self.restart(planned.worker, may_be_cut_off).await?;
            }
            FaultKind::Freeze => member.worker.lock().await.signal(Signal::SIGCONT)?,
            FaultKind::Stall | FaultKind::Partition => member.proxy.resume(),
            _ => {}
        }
        let (worker, healed) = (Some(planned.worker), self.traffic.now());
        self.traffic.history.borrow_mut().faults.push(Fault { kind, worker, began, ended, healed, subscriptions });
        if kind == FaultKind::Stall {
            sleep(REST_AFTER_STALL).await;
        }
        Ok(())
    }

    /// A worker that cannot reach the database does not start, so it is tried again as a service manager would.
    async fn restart(&self, place: usize, may_be_cut_off: bool) -> anyhow::Result<()> {
        let (member, began) = (&self.members[place], Instant::now());
        let worker = loop {
            match member.config.start().await {
                Err(_) if may_be_cut_off && began.elapsed() < WAIT_LIMIT => sleep(Duration::from_millis(200)).await,
                started => break started?,
            }
        };
        self.traffic.apis.borrow_mut()[place] = worker.api.clone();
        self.traffic.note_rejoins(&member.log.replace(worker.log.clone()));
        *member.worker.lock().await = worker;
        Ok(())
    }

    /// Restores the subscription files that reloads have changed.
    pub fn heal(&self) -> anyhow::Result<()> {
        self.members.iter().try_for_each(|member| member.config.declare(self.entries.clone()))
    }

    /// Ends all workers at once.
    pub async fn stop(&self, signal: Signal) -> anyhow::Result<()> {
        let ends = self.members.iter().map(async |member| {
            member.worker.lock().await.end_cleanly(signal).await?;
            self.traffic.note_rejoins(&member.log.borrow());
            Ok(())
        });
        try_join_all(ends).await.map(drop)
    }
}
