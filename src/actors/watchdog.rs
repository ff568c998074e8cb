//! Logs alerts about the worker's own health problems.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::Problem;
use super::system::System;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

struct Alert {
    began: Instant,
    /// The problem that was logged, once the alert has been raised.
    raised_for: Option<Problem>,
}

/// One database fault, such as a full disk, shows up as several problems in turn. They share one alert, so that its
/// timer does not restart.
fn alert_key(problem: Problem) -> Problem {
    if problem.makes_database_unusable() { Problem::Database } else { problem }
}

/// Logs once when a problem has lasted for `--alert-after`, and once when it ends. A copy hold never ends by itself, so
/// it is logged at once.
pub(super) async fn raise_alerts(system: Arc<System>) {
    let mut alerts: HashMap<Problem, Alert> = HashMap::new();
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let mut problems = system.problems();
        // These two raise no alert. An actor restarts within moments, unless it keeps crashing, which is a problem of
        // its own. After a configuration error, the last valid configuration still runs.
        problems.retain(|problem| !matches!(problem, Problem::Restarting(_) | Problem::Configuration));
        let has_ended = |key: &Problem| problems.iter().all(|problem| alert_key(*problem) != *key);
        for (_, ended) in alerts.extract_if(|key, _| has_ended(key)) {
            if let Some(problem) = ended.raised_for {
                tracing::info!(code = "worker.alert_cleared", problem = problem.name(), reason = %problem);
            }
        }
        for problem in problems {
            let alert = alerts.entry(alert_key(problem)).or_insert(Alert { began: Instant::now(), raised_for: None });
            let is_due = problem == Problem::CopyHold || alert.began.elapsed() >= system.settings.alert_after.0;
            if is_due && alert.raised_for.is_none() {
                alert.raised_for = Some(problem);
                let cause = system.health.cause(problem);
                tracing::error!(code = "worker.alert_raised", problem = problem.name(), reason = %problem, cause);
            }
        }
    }
}
