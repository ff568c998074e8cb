//! Which events a subscription wants.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::event::{Event, MAX_FIELD_BYTES};
use super::fields::{Invalid, Object, Value};
use super::names::Action;

/// Every event is compared with every entry, on the thread that all subscriptions share.
const MAX_ENTRIES: usize = 1000;

/// An exact action, or a prefix such as `artifact.*`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[schema(pattern = r"^[A-Za-z][A-Za-z0-9._-]{0,127}(\.\*)?$", example = "artifact.*")]
pub struct ActionPattern(String);

impl ActionPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn matches(&self, action: &Action) -> bool {
        match self.0.strip_suffix('*') {
            Some(prefix) => action.as_str().starts_with(prefix),
            None => action.as_str() == self.0,
        }
    }
}

impl FromStr for ActionPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_suffix(".*").unwrap_or(text).parse::<Action>() {
            Ok(_) => Ok(Self(text.to_owned())),
            Err(_) => Err("must list actions such as artifact.publish, or prefixes such as artifact.*"),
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
        self.matches(&event.content.action, event.content.project.as_deref())
    }

    pub fn matches(&self, action: &Action, project: Option<&str>) -> bool {
        let actions = self.actions.as_ref();
        let projects = self.projects.as_ref();
        actions.is_none_or(|patterns| patterns.iter().any(|pattern| pattern.matches(action)))
            && projects.is_none_or(|names| names.iter().any(|name| Some(name.as_str()) == project))
    }

    pub fn update(&mut self, fields: &Object) -> Result<(), Invalid> {
        fields.update("actions", &mut self.actions, |list| entries(list, Value::parse))?;
        fields.update("projects", &mut self.projects, |list| {
            entries(list, |item| match item.text()? {
                name if name.len() <= MAX_FIELD_BYTES => Ok(name),
                _ => Err(item.invalid(format_args!("must list names of at most {MAX_FIELD_BYTES} bytes"))),
            })
        })
    }
}

fn entries<'a, T>(list: &Value<'a>, read: impl Fn(&Value<'a>) -> Result<T, Invalid>) -> Result<Vec<T>, Invalid> {
    let items = list.list()?;
    match items.len() {
        0 => Err(list.invalid("must not be empty; leave it out to receive everything")),
        1..=MAX_ENTRIES => items.map(|item| read(&item)).collect(),
        _ => Err(list.invalid(format_args!("must list at most {MAX_ENTRIES} entries"))),
    }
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
