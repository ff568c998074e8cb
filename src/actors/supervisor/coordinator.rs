//! The supervisor's loop: it keeps the running actors in line with the files and the database.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use super::membership::{self, Occasion};
use super::roster::Roster;
use super::{Estate, Phase, heartbeat};
use crate::actors::health::Problem;
use crate::actors::housekeeper::HousekeeperActor;
use crate::actors::mail::Slot;
use crate::actors::restart::{Child, supervise};
use crate::actors::{Kind, Trouble, crash};
use crate::config::{Problems, Reading};
use crate::model::history::History;
use crate::store::{self, leases};

/// A file is read after two looks that agree, so an edit is in force within about a second.
const LOOK: Duration = Duration::from_millis(250);
const PAUSE_AFTER_TROUBLE: Duration = Duration::from_millis(250);
/// For a database that is away when there is nothing more to save.
const LEAVING_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Coordinator {
    estate: Rc<Estate>,
    roster: Roster,
    /// Read from the files, and not yet in force.
    reading: Option<Reading>,
}

impl Coordinator {
    pub fn new(estate: &Rc<Estate>) -> Self {
        estate.depot.lease.end();
        // The supervisor before this one may have read the files and got no further.
        estate.reload.set(!matches!(*estate.phase.borrow(), Phase::Starting));
        Self { estate: estate.clone(), roster: Roster::default(), reading: None }
    }

    pub async fn run(mut self) {
        let estate = self.estate.clone();
        let system = &estate.depot.system;
        while let Some(history) = self.join().await {
            // Not before, or it could forget a subscription that the file has brought back. A database that
            // is held keeps all it has.
            let shared = system.clone();
            let make = move || HousekeeperActor(shared.clone());
            let _housekeeper =
                (!history.held).then(|| Child::spawn(supervise(system, &Slot::new(Kind::Housekeeper), None, make)));
            let mut histories = system.history.subscribe();
            tokio::select! {
                biased;
                _ = histories.wait_for(|now| !now.as_ref().is_some_and(|now| now.continues(&history))) => {}
                () = heartbeat::beat(&estate) => tracing::warn!(code = "worker.leases_lost"),
                () = async { self.serve().await; self.hand_over().await } => break,
            }
            // The actors' pages, cursors and definitions may all be from a history that is lost.
            estate.depot.lease.end();
            self.roster = Roster::default();
        }
        let leave = async {
            store::manage(&mut system.pools.shared.get().await?, async |conn| leases::leave(conn, system.worker).await)
                .await
        };
        _ = tokio::time::timeout(LEAVING_PATIENCE, leave).await;
        estate.phase.send_if_modified(|phase| {
            let refused = matches!(phase, Phase::Refused(_));
            if !refused {
                *phase = Phase::Left;
            }
            !refused
        });
    }

    /// Returns the history that the worker has joined, or None if it is to stop.
    async fn join(&mut self) -> Option<History> {
        while !self.estate.stop.get() {
            let declared = self.estate.declared.borrow().clone();
            match membership::declare(&self.estate, &self.roster, &declared, Occasion::Joining).await {
                Ok(Ok(history)) => {
                    self.estate.depot.lease.set_held(history.held);
                    if !history.held {
                        membership::remember(&self.estate, &history.installation);
                    }
                    self.estate.changed.set(true);
                    return Some(history);
                }
                Ok(Err(problems)) => {
                    self.estate.phase.send_replace(Phase::Refused(problems));
                    break;
                }
                Err(trouble) => self.bear(&trouble).await,
            }
        }
        None
    }

    async fn bear(&self, trouble: &Trouble) {
        trouble.log(Kind::Supervisor.as_str());
        let health = &self.estate.depot.system.health;
        health.mark_if(&mut self.estate.marks.borrow_mut().sharing, Problem::Sharing, Some(trouble));
        self.estate.changed.set(true);
        sleep(PAUSE_AFTER_TROUBLE).await;
    }

    async fn serve(&mut self) {
        let estate = self.estate.clone();
        let mut next_look = Instant::now();
        while !estate.stop.get() {
            crash::point(Kind::Supervisor);
            let began = Instant::now();
            let is_due = began >= next_look;
            if is_due {
                next_look = began + LOOK;
            }
            if estate.reload.take() || (is_due && estate.watcher.borrow_mut().has_news()) {
                self.read_files();
            }
            match self.turn().await {
                Ok(()) => estate.marks.borrow_mut().sharing = None,
                Err(trouble) => self.bear(&trouble).await,
            }
            // A stream of changes to many subscriptions must leave time for delivering.
            if began.elapsed() > Duration::from_millis(5) {
                sleep((2 * began.elapsed()).min(LOOK)).await;
            }
            _ = timeout_at(next_look, estate.wake.notified()).await;
        }
    }

    fn read_files(&mut self) {
        let (reading, in_force) = (self.estate.watcher.borrow_mut().read(), &self.estate.depot.network);
        if let Some(network) = reading.network.as_ref().ok().filter(|network| **network != *in_force.borrow()) {
            in_force.replace(network.clone());
            self.estate.nudge_all.set(true);
        }
        self.reading = Some(reading);
    }

    async fn turn(&mut self) -> Result<(), Trouble> {
        let estate = self.estate.clone();
        let system = &estate.depot.system;
        if estate.nudge_all.take() {
            self.roster.nudge(|_| true);
        }
        if estate.reap.take() {
            store::manage(&mut system.pools.shared.get().await?, leases::reap).await?;
        }
        if let Some(reading) = self.reading.as_mut().filter(|reading| reading.problems.0.is_empty()) {
            let declared = Rc::new((reading.file.clone(), reading.detached.clone()));
            match membership::declare(&estate, &self.roster, &declared, Occasion::Reload).await? {
                Ok(_) => _ = estate.declared.replace(declared),
                Err(problems) => reading.problems = problems,
            }
            estate.changed.set(true);
        }
        if estate.changed.take() {
            while membership::share_out(&estate, &mut self.roster).await? {}
        }
        if let Some(reading) = self.reading.take() {
            self.report(&reading.all_problems(), reading.file.entries.len());
        }
        if matches!(*estate.phase.borrow(), Phase::Starting) {
            estate.depot.lease.until_first_renewed().await;
            estate.watcher.borrow_mut().report(None);
            estate.phase.send_replace(Phase::Ready);
        }
        Ok(())
    }

    fn report(&self, problems: &Problems, subscriptions: usize) {
        let reason = (!problems.0.is_empty()).then(|| problems.to_string());
        let health = &self.estate.depot.system.health;
        health.mark_if(&mut self.estate.marks.borrow_mut().configuration, Problem::Configuration, reason.as_ref());
        match &reason {
            Some(reason) => tracing::error!(code = "webhook.reload_failed", reason),
            None => tracing::info!(code = "webhook.reloaded", subscriptions),
        }
        self.estate.watcher.borrow_mut().report(reason);
    }

    /// Gives up each subscription as soon as its request has ended, and returns after the last.
    async fn hand_over(&mut self) {
        let estate = self.estate.clone();
        let system = &estate.depot.system;
        self.roster.end_except(|_| false);
        let mut announced = false;
        loop {
            _ = timeout_at(Instant::now() + LOOK, estate.wake.notified()).await;
            self.roster.remove_ended();
            if self.roster.is_empty() {
                return;
            }
            let release = async {
                if !announced {
                    let announce = async |conn: &mut _| leases::begin_leaving(conn, system.worker).await;
                    store::manage(&mut system.pools.shared.get().await?, announce).await?;
                    announced = true;
                }
                membership::share_out(&estate, &mut self.roster).await
            };
            _ = timeout_at(Instant::now() + LEAVING_PATIENCE, release).await;
        }
    }
}
