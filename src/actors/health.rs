//! How the worker itself is doing. A failing receiver is not ill health.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::kind::ActorKind;
use crate::model::history::HOW_TO_END_A_HOLD;
use crate::model::words;

/// Three heartbeats missed. Trouble that passes sooner is not reported.
pub(super) const SILENCE: Duration = Duration::from_millis(3500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Problem {
    #[error("the database does not answer")]
    Database,
    #[error("another session has locked a table that events need")]
    Locked,
    #[error("the database does not take events")]
    Publishing,
    #[error("deliveries wait, because the database does not give their events or take their outcomes")]
    Delivering,
    #[error("the {0} actor is away")]
    Away(ActorKind),
    #[error("nothing is sent, because this database was restored or copied from another. {HOW_TO_END_A_HOLD}")]
    Held,
    #[error("a {0} actor keeps crashing")]
    Crashing(ActorKind),
    #[error("a subscription is stopped by an internal error")]
    Internal,
    #[error("changes to subscriptions cannot be put in force")]
    Sharing,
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
}

impl Problem {
    /// One of each name, the worst first.
    pub const KINDS: [Self; 14] = [
        Self::Database,
        Self::Locked,
        Self::Publishing,
        Self::Delivering,
        Self::Away(ActorKind::Supervisor),
        Self::Held,
        Self::Proxy,
        Self::Crashing(ActorKind::Supervisor),
        Self::Internal,
        Self::Sharing,
        Self::Configuration,
        Self::FileMissing,
        Self::NoOwner,
        Self::Mail,
    ];

    /// For metrics and the log.
    pub fn name(self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::Locked => "locked",
            Self::Publishing => "publishing",
            Self::Delivering => "delivering",
            Self::Away(_) => "actor_away",
            Self::Held => "held",
            Self::Crashing(_) => "actor_crashing",
            Self::Internal => "internal",
            Self::Sharing => "sharing",
            Self::Configuration => "configuration",
            Self::FileMissing => "file_missing",
            Self::NoOwner => "no_owner",
            Self::Proxy => "proxy",
            Self::Mail => "mail",
        }
    }

    pub fn makes_database_unusable(self) -> bool {
        matches!(self, Self::Database | Self::Locked | Self::Publishing | Self::Delivering)
    }

    /// Whether it is reported only once it has lasted for [`SILENCE`].
    fn may_pass(self) -> bool {
        !matches!(self, Self::Held | Self::Crashing(_) | Self::Configuration | Self::FileMissing)
    }

    /// Whether a database that does not answer explains it.
    fn follows_from_an_outage(self) -> bool {
        self.makes_database_unusable() || matches!(self, Self::Sharing | Self::NoOwner)
    }
}

words! {
    Condition { Ok = "ok", Degraded = "degraded", Unavailable = "unavailable" }
}

impl Condition {
    pub fn of(problems: &[Problem]) -> Self {
        let is_grave = |problem: &Problem| problem.makes_database_unusable() || matches!(problem, Problem::Away(_));
        match problems {
            [] => Self::Ok,
            _ if problems.iter().any(is_grave) => Self::Unavailable,
            _ => Self::Degraded,
        }
    }
}

/// Whoever meets a problem keeps a [`Mark`] of it until that very work succeeds. So no success of other
/// work, such as a step with nothing to do, can make the worker look well.
#[derive(Clone, Default)]
pub(super) struct Health(Arc<Mutex<Facts>>);

#[derive(Default)]
struct Facts {
    heartbeat_at: Option<Instant>,
    /// The cause of each mark, by when it began.
    marks: HashMap<Problem, BTreeMap<(Instant, u64), String>>,
    marks_made: u64,
}

/// It is in a box, since every DeliveryActor has room for two.
pub(super) struct Mark(Box<Marked>);

struct Marked {
    health: Health,
    problem: Problem,
    place: (Instant, u64),
}

impl Drop for Marked {
    fn drop(&mut self) {
        self.health.facts().marks.get_mut(&self.problem).map(|marks| marks.remove(&self.place));
    }
}

impl Health {
    fn facts(&self) -> MutexGuard<'_, Facts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_heartbeat(&self) {
        self.facts().heartbeat_at = Some(Instant::now());
    }

    pub fn has_heartbeat(&self) -> bool {
        self.facts().heartbeat_at.is_some_and(|at| at.elapsed() <= SILENCE)
    }

    /// Puts a mark in `slot`. If one is there already, the problem counts from that one's beginning.
    pub fn mark(&self, slot: &mut Option<Mark>, problem: Problem, began: Instant, cause: impl ToString) {
        let mut facts = self.facts();
        facts.marks_made += 1;
        let place = (slot.as_ref().map_or(began, |earlier| earlier.0.place.0), facts.marks_made);
        facts.marks.entry(problem).or_default().insert(place, cause.to_string());
        drop(facts);
        *slot = Some(Mark(Box::new(Marked { health: self.clone(), problem, place })));
    }

    /// Marks the problem while there is a cause.
    pub fn mark_if(&self, slot: &mut Option<Mark>, problem: Problem, cause: Option<impl ToString>) {
        match cause {
            Some(cause) => self.mark(slot, problem, Instant::now(), cause),
            None => *slot = None,
        }
    }

    /// The marked problems, and a silent database. The worst comes first.
    pub fn problems(&self) -> Vec<Problem> {
        let is_outage = !self.has_heartbeat();
        let facts = self.facts();
        let marked = facts.marks.iter().filter_map(|(problem, marks)| {
            let ((began, _), _) = marks.first_key_value()?;
            let is_explained = is_outage && problem.follows_from_an_outage();
            (!is_explained && (!problem.may_pass() || began.elapsed() > SILENCE)).then_some(*problem)
        });
        let mut problems = Vec::from_iter(is_outage.then_some(Problem::Database).into_iter().chain(marked));
        problems.sort_by_key(|problem| Problem::KINDS.iter().position(|kind| kind.name() == problem.name()));
        problems
    }

    /// It may name the database's host or user, so it is for the log alone.
    pub fn cause(&self, problem: Problem) -> Option<String> {
        // The sequencer is the first to meet an outage.
        let problem = if problem == Problem::Database { Problem::Publishing } else { problem };
        self.facts().marks.get(&problem)?.values().find(|cause| !cause.is_empty()).cloned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_lasts_until_the_last_who_met_it_has_succeeded() {
        let (health, long_ago) = (Health::default(), Instant::now() - 2 * SILENCE);
        let (mut first, mut second, mut recent) = (None, None, None);
        health.mark(&mut first, Problem::Delivering, long_ago, "full");
        health.mark(&mut second, Problem::Delivering, long_ago, "full");
        health.mark(&mut second, Problem::Delivering, Instant::now() + SILENCE, "still full");
        health.mark(&mut recent, Problem::Publishing, Instant::now() + 100 * SILENCE, "full");
        assert_eq!(health.problems(), [Problem::Database]);
        health.facts().heartbeat_at = Some(Instant::now() + 100 * SILENCE);
        drop(first);
        assert_eq!(health.problems(), [Problem::Delivering]);
        assert_eq!(health.cause(Problem::Delivering).unwrap(), "still full");
        drop(second);
        assert_eq!(health.problems(), []);
    }
}
