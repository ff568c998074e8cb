//! A subscription's stored state, as its owner knows it. A write that finds the row changed is
//! worked out again from the new row, so neither an outcome nor an operator's change is lost.

use std::cmp::Ordering;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use super::{Assignment, Halt};
use crate::actors::Trouble;
use crate::actors::recorder::Load;
use crate::model::attempt::{Attempt, ErrorCode};
use crate::model::names::Sequence;
use crate::model::progress::{CommandKind, Effects, Progress};
use crate::model::subscription::Subscription;
use crate::store::commands::{self, Command};
use crate::store::progress::{self, Save, SaveSuccess, Version};
use crate::store::{self, Conn, alerts, parked};

/// Why a request was sent.
pub enum Errand {
    /// `parked` are those of its events that a replay may have brought back from being parked.
    NextInLine {
        parked: Vec<Sequence>,
    },
    Asked(Command),
}

pub struct Record {
    job: Rc<Assignment>,
    version: Version,
    pub subscription: Arc<Subscription>,
    pub progress: Progress,
    pub last_parked: Sequence,
    pub has_commands: bool,
    /// No change that was acknowledged before the events at hand came is missing here.
    pub is_fresh: bool,
    pub was_edited: bool,
    /// How many changes to any subscription there had been when it was read.
    pub changed: i64,
}

impl Record {
    pub(super) async fn load(job: &Rc<Assignment>) -> Result<Self, Halt> {
        Self::read(job, None).await
    }

    pub(super) async fn reload(&mut self) -> Result<(), Halt> {
        *self = Self::read(&self.job, Some(self)).await?;
        Ok(())
    }

    async fn read(job: &Rc<Assignment>, known: Option<&Self>) -> Result<Self, Halt> {
        let system = &job.depot.system;
        let load = Load { key: job.key, known_revision: known.map(|known| known.version.revision) };
        let stored = system.recorder.ask(load).await?.filter(|stored| stored.owner == Some(system.worker));
        let stored = *stored.ok_or(Halt::NotOurs)?;
        let current = match stored.definition {
            Some(definition) => Some(Arc::new(definition.open(system.sealer.as_ref(), &job.id, &job.repository)?)),
            None => system.declared().subscriptions.get(&job.key).cloned(),
        };
        let (subscription, was_edited) = match (current, known) {
            (Some(current), Some(known)) if current != known.subscription => (current, true),
            (_, Some(known)) => (known.subscription.clone(), known.was_edited),
            (current, None) => (current.ok_or(Halt::NotOurs)?, false),
        };
        Ok(Self {
            job: job.clone(),
            version: stored.version,
            subscription,
            progress: stored.progress,
            last_parked: stored.last_parked,
            has_commands: stored.has_commands,
            is_fresh: true,
            was_edited,
            changed: stored.changed,
        })
    }

    pub fn failed_with(&self, codes: &[ErrorCode]) -> bool {
        self.progress.failure.as_ref().is_some_and(|failure| codes.contains(&failure.code))
    }

    /// A change that holds only for the row as we know it. If that has changed, it is dropped.
    pub(super) async fn update(&mut self, change: impl FnOnce(&mut Progress)) -> Result<(), Halt> {
        let mut progress = self.progress.clone();
        change(&mut progress);
        if self.job.depot.system.recorder.ask(self.save_of(&progress, None)).await? {
            self.saved(progress);
            return Ok(());
        }
        self.reload().await
    }

    /// Saves an attempt, however long the database is away: giving up would mean sending it again.
    pub(super) async fn commit(&mut self, attempt: &Attempt, errand: &Errand) -> Result<Effects, Halt> {
        let (epoch, mut troubles) = (self.version.epoch, 0);
        loop {
            let (writes, mut progress) = (self.version.writes, self.progress.clone());
            let effects = match errand {
                // In another epoch an operator has moved the cursor, and that stands.
                Errand::NextInLine { .. } if self.version.epoch == epoch => {
                    progress.attempted(attempt, &self.subscription.rules, rand::random())
                }
                Errand::Asked(command) if command.kind != CommandKind::Test && attempt.succeeded() => {
                    progress.redelivered(attempt.ended_at())
                }
                _ => Effects::default(),
            };
            let mut trouble = match self.write(&progress, attempt, errand, effects).await {
                Ok(true) => {
                    self.saved(progress);
                    if effects.disable && self.is_worth_a_notice() {
                        self.job.noticed_at.set(Some(Instant::now()));
                    }
                    if effects.park {
                        self.last_parked = self.last_parked.max(attempt.sequence);
                    }
                    return Ok(effects);
                }
                stale_or_failed => stale_or_failed.err(),
            };
            loop {
                if let Some(trouble) = trouble.take() {
                    tokio::time::sleep(self.job.troubled(&trouble, &mut troubles)).await;
                }
                match Box::pin(self.reload()).await {
                    Err(Halt::Trouble(again)) => trouble = Some(again),
                    reloaded => break reloaded?,
                }
            }
            match self.version.writes.cmp(&writes) {
                // It got through, and only its answer was lost.
                Ordering::Greater => return Ok(effects),
                // The database has lost writes. We go on from what it has, and repeat.
                Ordering::Less => return Ok(Effects::default()),
                Ordering::Equal => {}
            }
        }
    }

    /// A tenant who keeps re-enabling must not bury the other notices.
    fn is_worth_a_notice(&self) -> bool {
        let quiet_for = self.job.depot.system.settings.alert_after.0;
        !self.subscription.endpoint.tenant_url || self.job.noticed_at.get().is_none_or(|at| at.elapsed() >= quiet_for)
    }

    fn save_of(&self, progress: &Progress, attempt: Option<&Attempt>) -> Save {
        Save { key: self.job.key, version: self.version, progress: progress.clone(), attempt: attempt.cloned() }
    }

    fn saved(&mut self, progress: Progress) {
        (self.progress, self.is_fresh) = (progress, true);
        self.version.writes += 1;
    }

    /// The usual save is grouped with others. One that more goes with has a transaction of its own.
    async fn write(
        &self,
        progress: &Progress,
        attempt: &Attempt,
        errand: &Errand,
        effects: Effects,
    ) -> Result<bool, Trouble> {
        let system = &self.job.depot.system;
        let unparks = matches!(errand, Errand::NextInLine { parked } if attempt.succeeded() && !parked.is_empty());
        if !(effects.park || effects.disable || unparks || matches!(errand, Errand::Asked(_))) {
            let (cursor, last_success_at) = (attempt.through(), Some(attempt.ended_at()));
            return match attempt.succeeded()
                && *progress == (Progress { cursor, last_success_at, ..self.progress.clone() })
            {
                true => {
                    system
                        .recorder
                        .ask(SaveSuccess { key: self.job.key, version: self.version, attempt: attempt.clone() })
                        .await
                }
                false => system.recorder.ask(self.save_of(progress, Some(attempt))).await,
            };
        }
        let save = self.save_of(progress, Some(attempt));
        let together = async |conn: &mut Conn| {
            let saved = !progress::save(conn, system.sealer.as_ref(), &[&save]).await?.is_empty();
            if saved {
                self.follow_up(conn, &save, attempt, errand, effects).await?;
            }
            Ok(saved)
        };
        Box::pin(async { system.pools.shared.get().await?.transaction(together).await }).await
    }

    async fn follow_up(
        &self,
        conn: &mut Conn,
        save: &Save,
        attempt: &Attempt,
        errand: &Errand,
        effects: Effects,
    ) -> store::Result<()> {
        let Assignment { key, id, repository, .. } = &*self.job;
        if effects.park {
            parked::park(conn, *key, repository, attempt.sequence).await?;
        }
        if effects.disable && self.is_worth_a_notice() {
            alerts::notice_disabled(conn, id, repository, &save.progress).await?;
        }
        if attempt.succeeded() {
            let sent = match errand {
                Errand::NextInLine { parked } => parked,
                Errand::Asked(_) => std::slice::from_ref(&attempt.sequence),
            };
            parked::remove(conn, *key, sent).await?;
        }
        match errand {
            Errand::Asked(command) if command.kind != CommandKind::RetryAll => {
                commands::answer(conn, *key, command.id, save.version.writes + 1).await
            }
            Errand::Asked(command) if !attempt.succeeded() => commands::remove(conn, *key, command.id).await,
            _ => Ok(()),
        }
    }
}
