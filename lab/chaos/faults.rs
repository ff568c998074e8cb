//! The workers and their database, and what is done to them.

use std::rc::Rc;
use std::time::Duration;

use anyhow::ensure;
use nix::sys::signal::Signal;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::history::{Fault, Kind, SUBSCRIPTIONS};
use super::proxy::Proxy;
use super::{Options, Stage};
use crate::rig::api::Api;
use crate::rig::postgres::{Database, Postgres};
use crate::rig::scratch::Scratch;
use crate::rig::worker::{Site, Worker, new_token};

const PAST_THE_LEASE: Duration = Duration::from_secs(17);
const PAST_A_STATEMENT: Duration = Duration::from_secs(6);

/// Every kind once, and then the quick ones more often than those that wait out a lease.
pub fn schedule(count: usize, random: &mut StdRng) -> Vec<Kind> {
    let draw = || match random.random_range(0..100) {
        0..30 => Kind::Kill,
        30..48 => Kind::Sigterm,
        48..63 => Kind::Cut,
        63..78 => Kind::Reload,
        78..90 => Kind::DatabaseCrash,
        90..95 => Kind::Stall,
        95..98 => Kind::Freeze,
        98 => Kind::Partition,
        _ => Kind::Loss,
    };
    let mut kinds =
        Vec::from_iter(Kind::ALL.into_iter().chain(std::iter::repeat_with(draw)).take(count.max(Kind::ALL.len())));
    kinds.shuffle(random);
    kinds
}

struct Member {
    site: Site,
    proxy: Proxy,
    worker: Worker,
}

impl Member {
    fn running(&self) -> Vec<usize> {
        self.worker.log().running.iter().filter_map(|id| id[1..].parse().ok()).collect()
    }

    async fn end(&mut self, signal: Signal) -> anyhow::Result<()> {
        let status = self.worker.end(signal).await?;
        ensure!(signal == Signal::SIGKILL || status.success(), "a worker stopped with {status}");
        let crashes = &self.worker.log().crashes;
        ensure!(crashes.is_empty(), "an actor crashed: {}", crashes.join("\n"));
        Ok(())
    }
}

pub struct Fleet {
    members: Vec<Member>,
    postgres: Postgres,
    entries: Vec<Value>,
    stage: Rc<Stage>,
}

impl Fleet {
    pub async fn start(options: &Options, stage: Rc<Stage>, entries: Vec<Value>) -> anyhow::Result<Self> {
        let (scratch, token) = (Rc::new(Scratch::new(options.logs.as_deref())?), new_token());
        let (postgres, mut members) = (Postgres::start(scratch.clone()).await?, Vec::new());
        for number in 1..=3 {
            let proxy = Proxy::to(postgres.database.address).await?;
            let site = Site {
                binary: options.binary.clone(),
                scratch: scratch.clone(),
                name: format!("worker-{number}"),
                database: postgres.database.through(proxy.address),
                token: token.clone(),
            };
            site.declare(entries.clone())?;
            let worker = site.start().await?;
            stage.apis.borrow_mut().push(worker.api.clone());
            members.push(Member { site, proxy, worker });
        }
        Ok(Self { members, postgres, entries, stage })
    }

    pub fn api(&self) -> Api {
        self.members[0].worker.api.clone()
    }

    pub fn database(&self) -> &Database {
        &self.postgres.database
    }

    pub async fn cause(&mut self, kind: Kind, random: &mut StdRng) -> anyhow::Result<()> {
        let (place, began) = (random.random_range(0..self.members.len()), self.stage.now());
        let member = &mut self.members[place];
        match kind {
            Kind::Kill | Kind::Loss => member.end(Signal::SIGKILL).await?,
            Kind::Sigterm => member.end(Signal::SIGTERM).await?,
            Kind::Freeze => {
                member.worker.signal(Signal::SIGSTOP)?;
                sleep(PAST_THE_LEASE).await;
            }
            Kind::DatabaseCrash => self.postgres.crash().await?,
            Kind::Cut => member.proxy.cut(),
            Kind::Stall | Kind::Partition => {
                member.proxy.stall(true);
                sleep(if kind == Kind::Stall { PAST_A_STATEMENT } else { PAST_THE_LEASE }).await;
            }
            Kind::Reload => {
                // Some entries are left out, and the others edited.
                let mut entries = Vec::from_iter(self.entries.iter().filter(|_| random.random_ratio(2, 3)).cloned());
                entries.iter_mut().for_each(|entry| entry["name"] = json!(format!("edit {}", random.random::<u8>())));
                member.site.declare(entries)?;
            }
        }
        let subscriptions = if kind == Kind::DatabaseCrash { (0..SUBSCRIPTIONS).collect() } else { member.running() };
        self.stage.history.borrow_mut().faults.push(Fault { kind, began, ended: self.stage.now(), subscriptions });

        match kind {
            Kind::Kill | Kind::Loss | Kind::Sigterm => {
                sleep(if kind == Kind::Loss {
                    PAST_THE_LEASE
                } else {
                    Duration::from_millis(random.random_range(0..500))
                })
                .await;
                member.worker = member.site.start().await?;
                self.stage.apis.borrow_mut()[place] = member.worker.api.clone();
            }
            Kind::Freeze => member.worker.signal(Signal::SIGCONT)?,
            Kind::DatabaseCrash => self.postgres.recover().await?,
            Kind::Stall | Kind::Partition => member.proxy.stall(false),
            Kind::Cut | Kind::Reload => {}
        }
        Ok(())
    }

    pub fn heal(&self) -> anyhow::Result<()> {
        self.members.iter().try_for_each(|member| member.site.declare(self.entries.clone()))
    }

    pub async fn stop(&mut self) -> anyhow::Result<()> {
        for member in &mut self.members {
            member.end(Signal::SIGTERM).await?;
        }
        Ok(())
    }
}
