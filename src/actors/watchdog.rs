//! Tells the health checks and the log of the worker's own problems.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::{Problem, SILENCE};
use super::supervisor::Ping;
use super::{Kind, System};

impl System {
    pub fn problems(&self) -> Vec<Problem> {
        let core_actors = [
            (Kind::Supervisor, self.supervisor.is_filled()),
            (Kind::Sequencer, self.sequencer.is_filled()),
            (Kind::Recorder, self.recorder.is_filled()),
            (Kind::Feed, self.feed.is_filled()),
        ];
        let mut problems = self.health.problems();
        problems.extend(core_actors.into_iter().filter(|(_, is_there)| !is_there).map(|(kind, _)| Problem::Away(kind)));
        problems.extend(self.is_held().then_some(Problem::Held));
        problems
    }

    pub async fn supervisor_answers(&self) -> bool {
        matches!(tokio::time::timeout(SILENCE, self.supervisor.ask(Ping)).await, Ok(Ok(())))
    }
}

/// Logs once when a problem has lasted for `--alert-after`, and once when it ends. A hold cannot pass by
/// itself, so it is logged at once.
pub(super) async fn raise_alerts(system: Arc<System>) {
    let mut known: HashMap<Problem, (Instant, bool)> = HashMap::new();
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let mut problems = system.problems();
        // An actor is away for moments only, unless it keeps crashing. The last right configuration still runs.
        problems.retain(|problem| !matches!(problem, Problem::Away(_) | Problem::Configuration));
        // One fault of the database, such as a full disk, shows now as one problem and now as another. It is
        // one alert, whose clock must not start anew.
        let alert_of = |problem: Problem| if problem.makes_database_unusable() { Problem::Database } else { problem };
        for (alert, (_, raised)) in known.extract_if(|alert, _| !problems.iter().any(|it| alert_of(*it) == *alert)) {
            if raised {
                tracing::info!(code = "worker.alert_cleared", problem = alert.name(), reason = %alert);
            }
        }
        for problem in problems {
            let (since, raised) = known.entry(alert_of(problem)).or_insert((Instant::now(), false));
            let is_due = problem == Problem::Held || since.elapsed() >= system.settings.alert_after.0;
            if is_due && !std::mem::replace(raised, true) {
                let (name, cause) = (alert_of(problem).name(), system.health.cause(problem));
                tracing::error!(code = "worker.alert_raised", problem = name, reason = %problem, cause);
            }
        }
    }
}
