//! The search form for events, and the search of one feed.

use maud::{Markup, html};

use crate::http::console::params::Params;
use crate::http::console::ui::controls::{FormState, Labels, user_error};
use crate::http::console::ui::parts;
use crate::http::console::visitor::Visitor;
use crate::model::names::{Action, Repository, Sequence};
use crate::model::search_text;
use crate::service::Result;
use crate::service::types::{Change, EventQuery, List, PageSize};

pub const LABELS: Labels =
    &[("q", "Search"), ("repository", "Repository"), ("action", "Action"), ("since", "Since"), ("until", "Before")];
/// The parameters that make up a search.
pub const CRITERIA: &[&str] = &["q", "key", "action", "since", "until"];

pub fn has_criteria(query: &Params) -> bool {
    CRITERIA.iter().any(|name| !query.text(name).is_empty())
}

/// Returns the URL of the same search in this feed, with some parameters changed.
pub fn path(repository: &Repository, query: &Params, changes: &[(&str, &str)]) -> String {
    parts::link_keeping(&format!("/feeds/{repository}"), query, CRITERIA, changes)
}

/// Parses text that names an event: an event id, a batch id, or `#128` if the repository is known.
fn named_event(text: &str, repository: Option<&Repository>) -> Option<(Repository, Sequence)> {
    let by_number = || Some((repository?.clone(), text.strip_prefix('#')?.parse().ok()?));
    let by_id = |(name, sequences): (&str, &str)| {
        let first = match sequences.split_once('-') {
            Some((first, last)) if last.parse::<Sequence>().is_ok() => first,
            _ => sequences,
        };
        Some((name.parse().ok()?, first.parse().ok()?))
    };
    text.split_once(':').and_then(by_id).or_else(by_number)
}

/// Renders a card for the event that the search text names, if it exists. The other matches are shown too, because a
/// key may look like an id.
pub async fn named_event_card(
    visitor: &Visitor,
    query: &Params,
    repository: Option<&Repository>,
) -> Result<Option<Markup>> {
    let Some((repository, sequence)) = named_event(query.text("q"), repository) else { return Ok(None) };
    match visitor.event(&repository, sequence).await {
        Ok(event) => Ok(Some(html! {
            .card { h3.group { "With the id " (repository) ":" (sequence) } (parts::event(&repository, &event, "", html! {})) }
        })),
        Err(error) => user_error(error).map(|_| None),
    }
}

/// Renders the search form. It has a repository field only if `repositories` is given.
pub fn form(form: &FormState, target: &str, repositories: Option<&[Repository]>, actions: &[Action]) -> Markup {
    html! {
        form.card.search-form role="search" action=(target) {
            (form.summary())
            .copyable {
                input #q type="search" name="q" value=(form.values.text("q")) autofocus[form.error.is_none()]
                    placeholder="An event's id or number, a key, or any text in its data" aria-label="Find an event";
                button.primary { "Search" }
            }
            .filters {
                @if let Some(names) = repositories {
                    (form.input("repository", "Any", ""))
                    datalist #repository-choices { @for name in names { option value=(name) {} } }
                }
                (form.input("action", "Any", ""))
                datalist #action-choices { @for action in actions { option value=(action) {} } }
                (form.input("since", "2h, or 2027-01-31 09:30 UTC", ""))
                (form.input("until", "Now", ""))
            }
        }
    }
}

pub struct Results {
    /// The events whose key or idempotency key equals the search text.
    exact: Vec<Change>,
    has_more_of_key: bool,
    /// The events that contain the text elsewhere. Without a text, all events that match the filters.
    pub others: List<Change>,
    /// The event with that sequence, if the text is a number.
    numbered: Option<Change>,
}

/// Searches one feed for up to `size` events. Each scan is bounded, and up to `rounds` are made while nothing is found.
pub async fn run(
    visitor: &Visitor,
    repository: &Repository,
    query: &Params,
    size: usize,
    rounds: usize,
) -> Result<Results> {
    let filters = EventQuery {
        key: query.get("key")?,
        action: query.get("action")?,
        since: query.time("since")?,
        until: query.time("until")?,
        after: query.get("before")?,
        limit: Some(PageSize(size)),
        ..EventQuery::default()
    };
    let text = query.get::<String>("q")?;
    let mut exact = Vec::new();
    let mut has_more_of_key = false;
    let mut numbered = None;
    if let Some(text) = text.as_ref().filter(|_| filters.after.is_none()) {
        if let Ok(key) = text.parse() {
            let found = visitor.find_events(repository, &EventQuery { key: Some(key), ..filters.clone() }).await?;
            exact = found.items;
            has_more_of_key = found.next.is_some();
        }
        let named = EventQuery { idempotency_key: Some(text.clone()), ..filters.clone() };
        exact.extend(visitor.find_events(repository, &named).await?.items);
        exact.sort_by_key(|event| std::cmp::Reverse(event.sequence));
        exact.dedup_by_key(|event| event.sequence);
        if let Some(sequence) = text.parse().ok().filter(|it: &Sequence| it.0 < i64::MAX) {
            let just_that =
                EventQuery { after: Some(sequence.next()), limit: Some(PageSize(1)), ..EventQuery::default() };
            numbered =
                visitor.find_events(repository, &just_that).await?.items.pop().filter(|it| it.sequence == sequence);
        }
    }
    // The service would name its own field in the error, and not the search box.
    search_text::check_length("q", text.as_deref().unwrap_or_default())?;
    let mut scan = EventQuery { contains: text, ..filters };
    let mut others = visitor.find_text(repository, &scan).await?;
    for _ in 1..rounds {
        let Some(next) = others.next.as_ref().filter(|_| others.items.is_empty() && exact.is_empty()) else { break };
        scan.after = next.parse().ok();
        others = visitor.find_text(repository, &scan).await?;
    }
    others.items.retain(|event| exact.iter().all(|shown| shown.sequence != event.sequence));
    Ok(Results { exact, has_more_of_key, others, numbered })
}

impl Results {
    pub fn is_empty(&self) -> bool {
        self.exact.is_empty() && self.others.items.is_empty() && self.numbered.is_none()
    }

    pub fn rows(&self, repository: &Repository, query: &Params) -> Markup {
        let text = query.text("q");
        let group = |title: Markup, events: &[Change]| {
            html! {
                @if !events.is_empty() && !text.is_empty() { h3.group { (title) } }
                @for event in events { (parts::event(repository, event, text, html! {})) }
            }
        };
        let all_of_key = path(repository, query, &[("q", ""), ("key", text)]);
        html! {
            (group(html! { "With this key or idempotency key" @if self.has_more_of_key { " · " a href=(all_of_key) { "Show all" } } }, &self.exact))
            (group(html! { "With this text" }, &self.others.items))
            @if let Some(event) = &self.numbered {
                p.group { "Or did you mean the event with this number, " (parts::event_link(repository, event.sequence)) " " (event.action) "?" }
            }
        }
    }
}
