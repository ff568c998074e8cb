//! Which events a subscription wants.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::event::{Event, MAX_FIELD_BYTES};
use super::input::{Edit, Invalid, apply, refuse_nul};
use super::names::Action;
use super::serde_as_text;

/// Every event is compared with every entry, on the thread that all subscriptions share.
pub(super) const MAX_ENTRIES: usize = 1000;

/// An exact action, or a prefix such as `artifact.*`.
#[derive(Clone, Debug, PartialEq, Eq, ToSchema)]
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

serde_as_text!(ActionPattern);

impl FromStr for ActionPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_suffix(".*").unwrap_or(text).parse::<Action>() {
            Ok(_) => Ok(Self(text.to_owned())),
            Err(_) => Err("must list actions such as order.paid, or prefixes such as order.*"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Filter {
    /// Null means every action.
    pub actions: Option<Vec<ActionPattern>>,
    /// Null means every event, with or without a project.
    pub projects: Option<Vec<String>>,
}

impl Filter {
    pub fn wants(&self, event: &Event) -> bool {
        !event.is_erased && self.matches(&event.content.action, event.content.project.as_deref())
    }

    pub fn matches(&self, action: &Action, project: Option<&str>) -> bool {
        let actions = self.actions.as_ref();
        let projects = self.projects.as_ref();
        actions.is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(action.as_str())))
            && projects.is_none_or(|names| names.iter().any(|name| Some(name.as_str()) == project))
    }

    /// Whether it wants every event that `other` wants.
    pub fn covers(&self, other: &Self) -> bool {
        fn covers<T>(ours: &Option<Vec<T>>, theirs: &Option<Vec<T>>, includes: impl Fn(&T, &T) -> bool) -> bool {
            let has = |ours: &[T], their| ours.iter().any(|our| includes(our, their));
            ours.as_ref().is_none_or(|ours| theirs.as_ref().is_some_and(|theirs| theirs.iter().all(|it| has(ours, it))))
        }
        covers(&self.actions, &other.actions, |our, their| our.matches(their.as_str()))
            && covers(&self.projects, &other.projects, String::eq)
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
            list.iter().try_for_each(|name| refuse_nul("projects", name))?;
            check_length("projects", list)
        })
    }
}

fn check_length<T>(field: &str, list: Vec<T>) -> Result<Vec<T>, Invalid> {
    match list.len() {
        0 => Err(Invalid::new(field, "must not be empty; leave it out to receive everything")),
        1..=MAX_ENTRIES => Ok(list),
        _ => Err(Invalid::new(field, format_args!("must list at most {MAX_ENTRIES} entries"))),
    }
}

/// A filter's entries as people type them. With no entry there is no filter.
pub fn entries<'a, T: FromStr>(typed: impl IntoIterator<Item = &'a str>) -> Result<Option<Vec<T>>, T::Err> {
    let entries = typed.into_iter().map(str::trim).filter(|entry| !entry.is_empty());
    Ok(Some(entries.map(str::parse).collect::<Result<Vec<T>, _>>()?).filter(|list| !list.is_empty()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_prefix_matches_below_its_dot_only() {
        let filter =
            Filter { actions: Some(vec!["artifact.*".parse().unwrap(), "ping".parse().unwrap()]), projects: None };
        let matches = |action: &str| filter.matches(&action.parse().unwrap(), None);
        assert!(matches("artifact.a") && matches("artifact.a.b") && matches("ping"));
        assert!(!matches("artifact") && !matches("artifacts.a") && !matches("ping.a"));
        for bad in ["*", "a*", ".*", "a.*.b"] {
            assert!(bad.parse::<ActionPattern>().is_err(), "{bad}");
        }
    }

    #[test]
    fn a_project_filter_leaves_out_events_without_one() {
        let filter = Filter { actions: None, projects: Some(vec!["web".into()]) };
        let matches = |project| filter.matches(&Action::test(), project);
        assert!(matches(Some("web")) && !matches(Some("api")) && !matches(None));
    }
}
