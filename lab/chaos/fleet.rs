//! The workers and their database, and what is done to them.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rig::process::Signal;
use rig::proxy::Proxy;
use rig::wait::PATIENCE;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::sleep;

use super::Options;
use super::cluster::Cluster;
use super::schedule::{PAST_A_STATEMENT, PAST_THE_LEASE, Planned, Target};
use crate::common::database::Database;
use crate::common::new_scratch;
use crate::common::worker::{SharedLog, Site, Worker, new_token};
use crate::traffic::history::{Fault, Kind, SUBSCRIPTIONS};
use crate::traffic::{Stage, WORKERS, running};

/// Lets a heartbeat through after a stall. Two stalls in a row would otherwise outlast the lease.
const REST_AFTER_STALL: Duration = Duration::from_secs(2);

struct Member {
    site: Site,
    proxy: Proxy,
    worker: Mutex<Worker>,
    /// Of the process that was last started.
    log: RefCell<SharedLog>,
}

pub struct Fleet {
    members: Vec<Member>,
    cluster: Mutex<Cluster>,
    /// Leads to whichever server is the primary.
    pub database: Database,
    _publishers_proxy: Proxy,
    entries: Vec<Value>,
    stage: Rc<Stage>,
}

impl Fleet {
    pub async fn start(options: &Options, stage: Rc<Stage>, entries: Vec<Value>) -> anyhow::Result<Self> {
        let (scratch, token) = (new_scratch(options.logs.as_deref())?, new_token());
        let (cluster, mut members) = (Cluster::start(scratch.clone()).await?, Vec::new());
        for number in 1..=WORKERS {
            let proxy = Proxy::start(cluster.backend.clone()).await?;
            let site = Site {
                binary: options.binary.clone(),
                scratch: scratch.clone(),
                name: format!("worker-{number}"),
                database: Database::at(proxy.port),
                token: token.clone(),
                flags: Vec::new(),
            };
            site.declare(entries.clone())?;
            let worker = site.start().await?;
            stage.apis.borrow_mut().push(worker.api.clone());
            members.push(Member { site, proxy, log: worker.log.clone().into(), worker: worker.into() });
        }
        let proxy = Proxy::start(cluster.backend.clone()).await?;
        let database = Database::at(proxy.port);
        Ok(Self { members, cluster: cluster.into(), database, _publishers_proxy: proxy, entries, stage })
    }

    /// Causes the faults of a round side by side, and returns when all have healed.
    pub async fn cause(&self, round: &[Planned]) -> anyhow::Result<()> {
        let faults = round.iter().map(async |planned| {
            sleep(planned.delay).await;
            let random = &mut StdRng::seed_from_u64(planned.seed);
            if planned.target() == Target::Database {
                return self.hit_database(planned.kind, random).await;
            }
            let cuts_off = [Target::Database, Target::Connections(planned.worker)];
            let may_be_cut_off = round.iter().any(|other| cuts_off.contains(&other.target()));
            self.hit_worker(planned, may_be_cut_off, random).await
        });
        try_join_all(faults).await.map(drop)
    }

    async fn hit_database(&self, kind: Kind, random: &mut StdRng) -> anyhow::Result<()> {
        let (stage, cluster) = (&self.stage, &mut self.cluster.lock().await);
        let began = stage.now();
        let (ended, healed) = if kind == Kind::DatabaseCrash {
            cluster.primary.crash().await?;
            let ended = stage.now();
            cluster.primary.resume().await?;
            (ended, stage.now())
        } else {
            if kind == Kind::LossyPromotion {
                cluster.lag_with_losses(stage, Duration::from_millis(random.random_range(500..2000))).await?;
            } else {
                cluster.lag(Duration::from_millis(random.random_range(0..300))).await?;
            }
            let promotion = cluster.fail_over(stage).await?;
            let outage = promotion.outage.clone();
            stage.history.borrow_mut().promotions.push(promotion);
            outage.into_inner()
        };
        let subscriptions = (0..SUBSCRIPTIONS).collect();
        stage.history.borrow_mut().faults.push(Fault { kind, worker: None, began, ended, healed, subscriptions });
        Ok(())
    }

    async fn hit_worker(&self, planned: &Planned, may_be_cut_off: bool, random: &mut StdRng) -> anyhow::Result<()> {
        let (kind, member, began) = (planned.kind, &self.members[planned.worker], self.stage.now());
        let mut subscriptions = running(&member.log.borrow());
        match kind {
            Kind::Kill | Kind::Loss => member.worker.lock().await.end_cleanly(Signal::SIGKILL).await?,
            Kind::Sigterm => member.worker.lock().await.end_cleanly(Signal::SIGTERM).await?,
            Kind::Freeze => {
                member.worker.lock().await.signal(Signal::SIGSTOP)?;
                sleep(PAST_THE_LEASE).await;
            }
            Kind::Cut => member.proxy.cut(),
            Kind::Stall | Kind::Partition => {
                member.proxy.pause();
                sleep(if kind == Kind::Stall { PAST_A_STATEMENT } else { PAST_THE_LEASE }).await;
            }
            Kind::Reload => {
                // Some entries are left out, and the others edited.
                let mut entries = Vec::from_iter(self.entries.iter().filter(|_| random.random_ratio(2, 3)).cloned());
                entries.iter_mut().for_each(|entry| entry["name"] = json!(format!("edit {}", random.random::<u8>())));
                member.site.declare(entries)?;
            }
            Kind::DatabaseCrash | Kind::Promotion | Kind::LossyPromotion => unreachable!("{kind:?} hits no worker"),
        }
        let ended = self.stage.now();
        // The log may not have been read to its end when the fault began.
        subscriptions.extend(running(&member.log.borrow()));
        subscriptions.sort_unstable();
        subscriptions.dedup();

        match kind {
            Kind::Kill | Kind::Loss | Kind::Sigterm => {
                let moment = Duration::from_millis(random.random_range(0..500));
                sleep(if kind == Kind::Loss { PAST_THE_LEASE } else { moment }).await;
                self.restart(planned.worker, may_be_cut_off).await?;
            }
            Kind::Freeze => member.worker.lock().await.signal(Signal::SIGCONT)?,
            Kind::Stall | Kind::Partition => member.proxy.resume(),
            _ => {}
        }
        let (worker, healed) = (Some(planned.worker), self.stage.now());
        self.stage.history.borrow_mut().faults.push(Fault { kind, worker, began, ended, healed, subscriptions });
        if kind == Kind::Stall {
            sleep(REST_AFTER_STALL).await;
        }
        Ok(())
    }

    /// A worker that cannot reach the database does not start, so it is tried again as a service manager would.
    async fn restart(&self, place: usize, may_be_cut_off: bool) -> anyhow::Result<()> {
        let (member, began) = (&self.members[place], Instant::now());
        let worker = loop {
            match member.site.start().await {
                Err(_) if may_be_cut_off && began.elapsed() < PATIENCE => sleep(Duration::from_millis(200)).await,
                started => break started?,
            }
        };
        self.stage.apis.borrow_mut()[place] = worker.api.clone();
        member.log.replace(worker.log.clone());
        *member.worker.lock().await = worker;
        Ok(())
    }

    pub fn heal(&self) -> anyhow::Result<()> {
        self.members.iter().try_for_each(|member| member.site.declare(self.entries.clone()))
    }

    pub async fn stop(&self) -> anyhow::Result<()> {
        for member in &self.members {
            member.worker.lock().await.end_cleanly(Signal::SIGTERM).await?;
        }
        Ok(())
    }
}
