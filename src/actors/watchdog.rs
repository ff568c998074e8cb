//! Tells the log of the worker's own problems.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::Problem;
use super::system::System;

/// Logs once when a problem has lasted for `--alert-after`, and once when it ends. A hold cannot pass by
/// itself, so it is logged at once.
pub(super) async fn raise_alerts(system: Arc<System>) {
    // Each alert has its beginning, and the problem that it was raised for.
    let mut known: HashMap<Problem, (Instant, Option<Problem>)> = HashMap::new();
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let mut problems = system.problems();
        // An actor is away for moments only, unless it keeps crashing. The last right configuration still runs.
        problems.retain(|problem| !matches!(problem, Problem::Away(_) | Problem::Configuration));
        // One fault of the database, such as a full disk, shows now as one problem and now as another. It is
        // one alert, whose clock must not start anew.
        let alert_of = |problem: Problem| if problem.makes_database_unusable() { Problem::Database } else { problem };
        for (_, (_, raised)) in known.extract_if(|alert, _| !problems.iter().any(|it| alert_of(*it) == *alert)) {
            if let Some(problem) = raised {
                tracing::info!(code = "worker.alert_cleared", problem = problem.name(), reason = %problem);
            }
        }
        for problem in problems {
            let (since, raised) = known.entry(alert_of(problem)).or_insert((Instant::now(), None));
            let is_due = problem == Problem::Held || since.elapsed() >= system.settings.alert_after.0;
            if is_due && raised.is_none() {
                *raised = Some(problem);
                let cause = system.health.cause(problem);
                tracing::error!(code = "worker.alert_raised", problem = problem.name(), reason = %problem, cause);
            }
        }
    }
}
