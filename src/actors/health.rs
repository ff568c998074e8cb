//! How the worker itself is doing. A failing receiver is not ill health.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use super::supervisor::Ping;
use super::{Kind, System};
use crate::model::words;

/// Three heartbeats missed.
const SILENCE: Duration = Duration::from_millis(3500);

#[derive(Default)]
pub(super) struct Health(Mutex<Facts>);

#[derive(Default)]
pub(super) struct Facts {
    pub database_answered_at: Option<Instant>,
    pub steps_fail_since: Option<Instant>,
    pub configuration_is_wrong: bool,
    pub some_have_no_owner: bool,
    crashing: Vec<Weak<Kind>>,
}

impl Health {
    pub fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// It counts for as long as the result is kept.
    pub fn keeps_crashing(&self, kind: Kind) -> Arc<Kind> {
        let mark = Arc::new(kind);
        let crashing = &mut self.facts().crashing;
        crashing.retain(|mark| mark.strong_count() > 0);
        crashing.push(Arc::downgrade(&mark));
        mark
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Problem {
    #[error("the database does not answer")]
    Database,
    #[error("the {0} actor is away")]
    Away(Kind),
    #[error("a {0} actor keeps crashing")]
    Crashing(Kind),
    #[error("the configuration is wrong, and the last right one is in force")]
    Configuration,
    #[error("a subscription has no worker to run it")]
    NoOwner,
}

words! {
    Condition { Ok = "ok", Degraded = "degraded", Unavailable = "unavailable" }
}

impl Condition {
    pub fn of(problems: &[Problem]) -> Self {
        match problems {
            [] => Self::Ok,
            _ if problems.iter().any(|problem| matches!(problem, Problem::Database | Problem::Away(_))) => {
                Self::Unavailable
            }
            _ => Self::Degraded,
        }
    }
}

impl System {
    pub fn problems(&self) -> Vec<Problem> {
        let facts = self.health.facts();
        let is_long_ago = |at: Instant| at.elapsed() > SILENCE;
        let keeps_crashing = |kind| facts.crashing.iter().filter_map(Weak::upgrade).any(|mark| *mark == kind);
        [
            (
                Problem::Database,
                facts.database_answered_at.is_none_or(is_long_ago) || facts.steps_fail_since.is_some_and(is_long_ago),
            ),
            (Problem::Away(Kind::Supervisor), !self.supervisor.is_filled()),
            (Problem::Away(Kind::Sequencer), !self.sequencer.is_filled()),
            (Problem::Away(Kind::Recorder), !self.recorder.is_filled()),
            (Problem::Away(Kind::Feed), !self.feed.is_filled()),
            (Problem::Configuration, facts.configuration_is_wrong),
        ]
        .into_iter()
        .chain(Kind::ALL.iter().map(|kind| (Problem::Crashing(*kind), keeps_crashing(*kind))))
        .filter_map(|(problem, holds)| holds.then_some(problem))
        .collect()
    }

    pub async fn supervisor_answers(&self) -> bool {
        matches!(tokio::time::timeout(SILENCE, self.supervisor.ask(Ping)).await, Ok(Ok(())))
    }
}

/// Logs once when a problem has lasted for `--alert-after`, and once when it ends.
pub(super) async fn raise_alerts(system: Arc<System>) {
    let mut known: HashMap<Problem, (Instant, bool)> = HashMap::new();
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let mut problems = system.problems();
        problems.retain(|problem| matches!(problem, Problem::Database | Problem::Crashing(_)));
        problems.extend(system.health.facts().some_have_no_owner.then_some(Problem::NoOwner));
        for (problem, (_, raised)) in known.extract_if(|problem, _| !problems.contains(problem)) {
            if raised {
                tracing::info!(code = "worker.alert_cleared", reason = %problem);
            }
        }
        for problem in problems {
            let (since, raised) = known.entry(problem).or_insert((Instant::now(), false));
            if since.elapsed() >= system.settings.alert_after.0 && !std::mem::replace(raised, true) {
                tracing::error!(code = "worker.alert_raised", reason = %problem);
            }
        }
    }
}
