//! Which events a subscription wants. [`Filter::wants`] decides that for every purpose.
//!
//! Counts and scans look at many events, so they read only each event's [`Outline`].

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;

use super::event::{Content, Event, MAX_FIELD_BYTES};
use super::input::{Edit, Invalid, apply, refuse_nul};
use super::names::{Action, Sequence};
use super::reader::{Reader, Terms};
use super::time::Timestamp;

pub(super) const MAX_ENTRIES: usize = 1000;

/// An exact action, or a prefix such as `artifact.*`.
#[derive(Clone, Debug, PartialEq, Eq, ToSchema, SerializeDisplay, DeserializeFromStr)]
#[schema(pattern = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,127}(\.\*)?$", example = "artifact.*")]
pub struct ActionPattern(String);

impl ActionPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, action: &str) -> bool {
        match self.0.strip_suffix('*') {
            Some(prefix) => action.starts_with(prefix),
            None => action == self.0,
        }
    }
}

impl fmt::Display for ActionPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl ActionPattern {
    /// Says what a list of patterns must be like.
    pub fn rule(terms: &Terms) -> String {
        format!("must list {} such as order.paid, or prefixes such as order.*", terms.actions)
    }
}

impl FromStr for ActionPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_suffix(".*").unwrap_or(text).parse::<Action>() {
            Ok(_) => Ok(Self(text.to_owned())),
            Err(_) => Err(Self::rule(Reader::Operator.terms())),
        }
    }
}

impl AsRef<str> for ActionPattern {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// A filter's list of actions or projects. It keeps the order in which it was given, and has a sorted index for binary
/// search, since every event is looked up in it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<T>", into = "Vec<T>")]
pub struct FilterList<T: AsRef<str> + Clone>(Arc<Indexed<T>>);

#[derive(Debug, PartialEq, Eq)]
struct Indexed<T> {
    given: Box<[T]>,
    /// The indexes into `given`, sorted by the entries' text.
    sorted: Box<[usize]>,
}

impl<T: AsRef<str> + Clone> FilterList<T> {
    /// Whether some entry equals `start` followed by `end`.
    fn has(&self, start: &str, end: &str) -> bool {
        let compare = |index: &usize| {
            let entry = self[*index].as_ref().as_bytes();
            let (its_start, its_end) = entry.split_at(start.len().min(entry.len()));
            (its_start, its_end).cmp(&(start.as_bytes(), end.as_bytes()))
        };
        self.0.sorted.binary_search_by(compare).is_ok()
    }
}

impl FilterList<ActionPattern> {
    fn match_action(&self, action: &str) -> bool {
        self.has(action, "") || action.match_indices('.').any(|(dot, _)| self.has(&action[..dot], ".*"))
    }
}

impl<T: AsRef<str> + Clone> From<Vec<T>> for FilterList<T> {
    fn from(given: Vec<T>) -> Self {
        let mut sorted = Box::from_iter(0..given.len());
        sorted.sort_unstable_by_key(|index| given[*index].as_ref());
        Self(Arc::new(Indexed { given: given.into(), sorted }))
    }
}

impl<T: AsRef<str> + Clone> From<FilterList<T>> for Vec<T> {
    fn from(entries: FilterList<T>) -> Self {
        entries.to_vec()
    }
}

impl<T: AsRef<str> + Clone> Deref for FilterList<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0.given
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Filter {
    /// Null means every action.
    #[schema(value_type = Option<Vec<ActionPattern>>)]
    pub actions: Option<FilterList<ActionPattern>>,
    /// Null means every event, with or without a project.
    #[schema(value_type = Option<Vec<String>>)]
    pub projects: Option<FilterList<String>>,
}

/// An event that is not erased, and of which only the action and the project are known.
pub struct Outline(Event);

impl Outline {
    pub fn new(action: Action, project: Option<String>) -> Self {
        let content = Content { project, ..Content::of(action) }.into();
        Self(Event { sequence: Sequence::ZERO, timestamp: Timestamp::FAR_PAST, content, is_erased: false })
    }
}

impl Filter {
    pub fn wants(&self, event: &Event) -> bool {
        let Self { actions, projects } = self;
        let Content { action, project, .. } = &*event.content;
        !event.is_erased
            && actions.as_ref().is_none_or(|patterns| patterns.match_action(action.as_str()))
            && projects.as_ref().is_none_or(|names| project.as_ref().is_some_and(|project| names.has(project, "")))
    }

    /// Returns [`Self::wants`] for any event with this outline.
    pub fn wants_outline(&self, Outline(event): &Outline) -> bool {
        // The pattern names every field: one that looks at more of an event must make the callers read more.
        let Self { actions: _, projects: _ } = self;
        self.wants(event)
    }

    /// Whether this filter matches every event that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        let Self { actions, projects } = self;
        let covers_actions = actions.as_ref().is_none_or(|ours| {
            other.actions.as_ref().is_some_and(|theirs| theirs.iter().all(|it| ours.match_action(it.as_str())))
        });
        let covers_projects = projects
            .as_ref()
            .is_none_or(|ours| other.projects.as_ref().is_some_and(|theirs| theirs.iter().all(|it| ours.has(it, ""))));
        covers_actions && covers_projects
    }

    pub fn update(&mut self, actions: Edit<Vec<ActionPattern>>, projects: Edit<Vec<String>>) -> Result<(), Invalid> {
        apply(actions, &mut self.actions, |list| check_length("actions", list))?;
        apply(projects, &mut self.projects, |list| {
            if list.iter().any(|name| name.len() > MAX_FIELD_BYTES) {
                return Err(Invalid::new(
                    "projects",
                    format_args!("must list names of at most {MAX_FIELD_BYTES} bytes"),
                ));
            }
            for name in &list {
                refuse_nul("projects", name)?;
            }
            check_length("projects", list)
        })
    }
}

fn check_length<T: AsRef<str> + Clone>(field: &str, list: Vec<T>) -> Result<FilterList<T>, Invalid> {
    match list.len() {
        0 => Err(Invalid::new(field, "must not be empty; leave it out to receive everything")),
        1..=MAX_ENTRIES => Ok(list.into()),
        _ => Err(Invalid::new(field, format_args!("must list at most {MAX_ENTRIES} entries"))),
    }
}

/// Parses a filter's entries as people type them, ignoring blank ones. Returns `None`, which means no filter, if none
/// is left.
pub fn entries<'a, T: FromStr>(typed: impl IntoIterator<Item = &'a str>) -> Result<Option<Vec<T>>, T::Err> {
    let entries = typed.into_iter().map(str::trim).filter(|entry| !entry.is_empty());
    Ok(Some(entries.map(str::parse).collect::<Result<Vec<T>, _>>()?).filter(|list| !list.is_empty()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_search_finds_what_a_look_at_every_entry_finds(
            texts in prop::collection::vec(r"[ab][ab.-]{0,3}(\.\*)?", 0..30), action in "[ab][ab.-]{0,5}",
        ) {
            let patterns = FilterList::from(Vec::from_iter(texts.iter().map(|text| text.parse::<ActionPattern>().unwrap())));
            prop_assert_eq!(patterns.match_action(&action), patterns.iter().any(|pattern| pattern.matches(&action)));
        }
    }

    #[test]
    fn a_prefix_matches_below_its_dot_only() {
        let filter = Filter {
            actions: Some(vec!["artifact.*".parse().unwrap(), "ping".parse().unwrap()].into()),
            projects: None,
        };
        let matches = |action: &str| filter.wants(&Outline::new(action.parse().unwrap(), None).0);
        assert!(matches("artifact.a") && matches("artifact.a.b") && matches("ping"));
        assert!(!matches("artifact") && !matches("artifacts.a") && !matches("ping.a"));
        for bad in ["*", "a*", ".*", "a.*.b"] {
            assert!(bad.parse::<ActionPattern>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_project_filter_leaves_out_events_without_one() {
        let filter = Filter { actions: None, projects: Some(vec!["web".into()].into()) };
        let matches = |project: Option<&str>| filter.wants(&Outline::new(Action::test(), project.map(Into::into)).0);
        assert!(matches(Some("web")) && !matches(Some("api")) && !matches(None));
    }
}
