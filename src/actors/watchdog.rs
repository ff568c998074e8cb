//! Logs alerts about the worker's own health problems.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::Problem;
use super::system::System;

/// Logs once when a problem has lasted for `--alert-after`, and once when it ends. A hold on sending never ends by
/// itself, so it is logged at once.
pub(super) async fn raise_alerts(system: Arc<System>) {
    // For each alert: when its problem began, and the problem that was logged, once the alert has been raised.
    let mut known: HashMap<Problem, (Instant, Option<Problem>)> = HashMap::new();
    loop {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let mut problems = system.problems();
        // These two raise no alert. An actor restarts within moments, unless it keeps crashing, which is a problem of
        // its own. After a configuration error, the last valid configuration still runs.
        problems.retain(|problem| !matches!(problem, Problem::Restarting(_) | Problem::Configuration));
        // One database fault, such as a full disk, shows up as several problems in turn. They share one alert, so that
        // its timer does not restart.
        let alert_of = |problem: Problem| if problem.makes_database_unusable() { Problem::Database } else { problem };
        for (_, (_, raised)) in known.extract_if(|alert, _| !problems.iter().any(|it| alert_of(*it) == *alert)) {
            if let Some(problem) = raised {
                tracing::info!(code = "worker.alert_cleared", problem = problem.name(), reason = %problem);
            }
        }
        for problem in problems {
            let (since, raised) = known.entry(alert_of(problem)).or_insert((Instant::now(), None));
            let is_due = problem == Problem::CopyHold || since.elapsed() >= system.settings.alert_after.0;
            if is_due && raised.is_none() {
                *raised = Some(problem);
                let cause = system.health.cause(problem);
                tracing::error!(code = "worker.alert_raised", problem = problem.name(), reason = %problem, cause);
            }
        }
    }
}
