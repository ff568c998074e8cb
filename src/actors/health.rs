//! Tracks the worker's own health. A failing receiver does not count as a problem of the worker.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use strum::EnumCount;

use super::kind::ActorKind;
use crate::model::cluster::continuity::HOW_TO_END_A_COPY_HOLD;
use crate::model::string_enum;

/// The time of three missed heartbeats. A transient problem that ends sooner is not reported.
pub(super) const HEALTH_GRACE_PERIOD: Duration = Duration::from_millis(3500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error, EnumCount)]
pub enum Problem {
    #[error("the database does not answer")]
    Database,
    #[error(
        "nothing is sent, because the database is encrypted with another secret key than this worker's. Restart it with \
         the right one"
    )]
    SecretKey,
    #[error("another session has locked a table that events need")]
    Locked,
    #[error("the database does not take events")]
    Publishing,
    #[error("deliveries wait, because the database does not give their events or take their outcomes")]
    Delivering,
    #[error("the {0} actor is away")]
    Restarting(ActorKind),
    #[error("nothing is sent, because this database was restored or copied from another. {HOW_TO_END_A_COPY_HOLD}")]
    CopyHold,
    #[error("a {0} actor keeps crashing")]
    Crashing(ActorKind),
    #[error("a subscription is stopped by an internal error")]
    Internal,
    #[error("changes to subscriptions cannot be put in force")]
    LeaseAssignment,
    #[error("the configuration is wrong, and the last right one is in force")]
    Configuration,
    #[error(
        "the subscription file is missing, and the subscriptions that a file declared wait for it. Put it back; \
         to give them up, write a file with an empty list"
    )]
    FileMissing,
    #[error("a subscription has no worker to run it")]
    NoOwner,
    #[error("deliveries wait, because the proxy is down or refuses our credentials")]
    Proxy,
    #[error("mail waits, because the mail server cannot be used")]
    Mail,
    #[error("this worker's clock and the database's are over a minute apart")]
    Clock,
    #[error(
        "a feed's events are stamped in the future: the database's clock was ahead then, or is behind now. Once it is \
         right, run `hookrail restamp`"
    )]
    FutureEvents,
}

impl Problem {
    /// One problem for each name, most severe first.
    pub const KINDS: [Self; Self::COUNT] = [
        Self::Database,
        Self::SecretKey,
        Self::Locked,
        Self::Publishing,
        Self::Delivering,
        Self::Restarting(ActorKind::Supervisor),
        Self::CopyHold,
        Self::Proxy,
        Self::Crashing(ActorKind::Supervisor),
        Self::Internal,
        Self::LeaseAssignment,
        Self::Configuration,
        Self::FileMissing,
        Self::NoOwner,
        Self::Mail,
        Self::Clock,
        Self::FutureEvents,
    ];

    /// Returns the name that metrics and the log use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::SecretKey => "secret_key",
            Self::Locked => "locked",
            Self::Publishing => "publishing",
            Self::Delivering => "delivering",
            Self::Restarting(_) => "actor_away",
            Self::CopyHold => "held",
            Self::Crashing(_) => "actor_crashing",
            Self::Internal => "internal",
            Self::LeaseAssignment => "sharing",
            Self::Configuration => "configuration",
            Self::FileMissing => "file_missing",
            Self::NoOwner => "no_owner",
            Self::Proxy => "proxy",
            Self::Mail => "mail",
            Self::Clock => "clock",
            Self::FutureEvents => "future_events",
        }
    }

    pub fn makes_database_unusable(self) -> bool {
        matches!(self, Self::Database | Self::SecretKey | Self::Locked | Self::Publishing | Self::Delivering)
    }

    /// Whether the problem is reported only after it has lasted for [`HEALTH_GRACE_PERIOD`].
    fn is_transient(self) -> bool {
        !matches!(self, Self::SecretKey | Self::CopyHold | Self::Crashing(_) | Self::Configuration | Self::FileMissing)
    }

    /// Whether a database outage would explain the problem, which is then not reported separately.
    fn follows_from_an_outage(self) -> bool {
        self.makes_database_unusable() || matches!(self, Self::LeaseAssignment | Self::NoOwner)
    }
}

string_enum! {
    Condition { Ok = "ok", Degraded = "degraded", Unavailable = "unavailable" }
}

impl Condition {
    pub fn of(problems: &[Problem]) -> Self {
        let is_severe =
            |problem: &Problem| problem.makes_database_unusable() || matches!(problem, Problem::Restarting(_));
        if problems.is_empty() {
            Self::Ok
        } else if problems.iter().any(is_severe) {
            Self::Unavailable
        } else {
            Self::Degraded
        }
    }
}

/// The worker's current problems. Code that meets a problem holds a [`ProblemMark`] until the same work succeeds. So
/// the success of other work, such as a sequencer step with nothing to do, cannot make the worker look healthy.
#[derive(Clone, Default)]
pub(super) struct Health(Arc<Mutex<HealthState>>);

#[derive(Default)]
struct HealthState {
    heartbeat_at: Option<Instant>,
    /// The cause of each live mark, keyed by when its problem began and by a unique number.
    marks: HashMap<Problem, BTreeMap<(Instant, u64), String>>,
    marks_made: u64,
}

/// Keeps a problem reported until it is dropped. It is boxed to keep DeliveryActors small, each of which has room for
/// two.
pub(super) struct ProblemMark(Box<MarkEntry>);

struct MarkEntry {
    health: Health,
    problem: Problem,
    key: (Instant, u64),
}

impl Drop for MarkEntry {
    fn drop(&mut self) {
        if let Some(marks) = self.health.state().marks.get_mut(&self.problem) {
            marks.remove(&self.key);
        }
    }
}

impl Health {
    fn state(&self) -> MutexGuard<'_, HealthState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_heartbeat(&self) {
        self.state().heartbeat_at = Some(Instant::now());
    }

    pub fn has_heartbeat(&self) -> bool {
        self.state().heartbeat_at.is_some_and(|at| at.elapsed() <= HEALTH_GRACE_PERIOD)
    }

    /// Stores a mark for `problem` in `slot`. If the slot already has a mark, the problem keeps that mark's start time.
    pub fn mark(&self, slot: &mut Option<ProblemMark>, problem: Problem, began: Instant, cause: impl ToString) {
        let mut state = self.state();
        state.marks_made += 1;
        let key = (slot.as_ref().map_or(began, |earlier| earlier.0.key.0), state.marks_made);
        state.marks.entry(problem).or_default().insert(key, cause.to_string());
        drop(state);
        *slot = Some(ProblemMark(Box::new(MarkEntry { health: self.clone(), problem, key })));
    }

    /// Marks the problem if there is a `cause`, and otherwise clears `slot`.
    pub fn mark_if(&self, slot: &mut Option<ProblemMark>, problem: Problem, cause: Option<impl ToString>) {
        match cause {
            Some(cause) => self.mark(slot, problem, Instant::now(), cause),
            None => *slot = None,
        }
    }

    /// Returns the marked problems, plus `Database` if the heartbeat is overdue, most severe first.
    pub fn problems(&self) -> Vec<Problem> {
        let has_heartbeat = self.has_heartbeat();
        let state = self.state();
        // A worker with the wrong key cannot join, so it sends no heartbeat although the database is up.
        let is_outage = !has_heartbeat && state.marks.get(&Problem::SecretKey).is_none_or(BTreeMap::is_empty);
        let mut problems = Vec::new();
        if is_outage {
            problems.push(Problem::Database);
        }
        for (problem, marks) in &state.marks {
            let Some(((began, _), _)) = marks.first_key_value() else { continue };
            let is_explained = is_outage && problem.follows_from_an_outage();
            let may_pass = problem.is_transient() && began.elapsed() <= HEALTH_GRACE_PERIOD;
            if !is_explained && !may_pass {
                problems.push(*problem);
            }
        }
        problems.sort_by_key(|problem| Problem::KINDS.iter().position(|kind| kind.name() == problem.name()));
        problems
    }

    /// Returns the cause of a problem. It may name the database's host or user, so it must go only to the log.
    pub fn cause(&self, problem: Problem) -> Option<String> {
        // The sequencer is the first to notice an outage, so its mark has the cause.
        let problem = if problem == Problem::Database { Problem::Publishing } else { problem };
        self.state().marks.get(&problem)?.values().find(|cause| !cause.is_empty()).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_lasts_until_the_last_who_met_it_has_succeeded() {
        let health = Health::default();
        let long_ago = Instant::now() - 2 * HEALTH_GRACE_PERIOD;
        let mut first = None;
        let mut second = None;
        let mut recent = None;
        health.mark(&mut first, Problem::Delivering, long_ago, "full");
        health.mark(&mut second, Problem::Delivering, long_ago, "full");
        health.mark(&mut second, Problem::Delivering, Instant::now() + HEALTH_GRACE_PERIOD, "still full");
        health.mark(&mut recent, Problem::Publishing, Instant::now() + 100 * HEALTH_GRACE_PERIOD, "full");
        assert_eq!(health.problems(), [Problem::Database]);
        health.state().heartbeat_at = Some(Instant::now() + 100 * HEALTH_GRACE_PERIOD);
        drop(first);
        assert_eq!(health.problems(), [Problem::Delivering]);
        assert_eq!(health.cause(Problem::Delivering).unwrap(), "still full");
        drop(second);
        assert_eq!(health.problems(), []);
    }
}
