//! Small HTML components and link builders that several pages use.

use maud::{Markup, html};

use crate::clock;
use crate::http::console::params::Params;
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::progress::State;
pub use crate::model::reader::{capital, counted, number, sentence};
use crate::model::search_text::Finder;
use crate::model::subscription::Format;
use crate::model::time::Timestamp;
use crate::service::types::{Change, SubscriptionView};

pub const TIME_HINT: &str = "Such as 2027-01-31 09:30, in UTC, or 2h for that long ago.";
/// An event's row shows this much of its content.
const EXCERPT_BYTES: usize = 120;
/// It shows this much before a match.
const EXCERPT_BYTES_BEFORE: usize = 16;

pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(at) title=(at) { (at.relative_to(clock::now())) } }
}

pub fn exact_time(at: Timestamp) -> Markup {
    html! { time datetime=(at) title=(at) { (at.exactly()) } }
}

pub fn time_or(at: Option<Timestamp>, otherwise: &str) -> Markup {
    at.map_or_else(|| html! { span.muted { (otherwise) } }, time)
}

/// Renders when something is due, or "Now" if that time is unset or has passed.
pub fn due(at: Option<Timestamp>) -> Markup {
    at.filter(|at| *at > clock::now()).map_or(html! { "Now" }, time)
}

pub fn badge(state: State) -> Markup {
    html! { span class={ "badge " (state) } { (capital(state.as_str())) } }
}

pub fn title_of(view: &SubscriptionView) -> &str {
    name_or_id(view.rules.name.as_deref(), &view.id)
}

pub fn name_or_id<'a>(name: Option<&'a str>, id: &'a SubscriptionId) -> &'a str {
    name.filter(|name| !name.trim().is_empty()).unwrap_or(id.as_str())
}

pub fn old_secrets(view: &SubscriptionView) -> Markup {
    html! { @for until in &view.old_secrets_until { "An old secret signs too until " (exact_time(*until)) ". " } }
}

/// Builds a URL from a path and query parameters. Empty values are left out.
pub fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

/// Builds a URL with the `kept` parameters of the current query, and with `changes` applied.
pub fn link_keeping(path: &str, query: &Params, kept: &[&str], changes: &[(&str, &str)]) -> String {
    let unchanged = kept.iter().filter(|name| changes.iter().all(|(changed, _)| changed != *name));
    link(path, &Vec::from_iter(unchanged.map(|name| (*name, query.text(name))).chain(changes.iter().copied())))
}

pub fn back(path: &str, text: &str) -> Markup {
    html! { a.back href=(path) { "← " (text) } }
}

pub fn empty(title: &str, help: Markup) -> Markup {
    html! { .empty { h2 { (title) } (help) } }
}

/// Renders the links to the first and the next page, each as a URL and a label, if there is such a page.
pub fn pager(first: Option<(String, &str)>, next: Option<(String, &str)>) -> Markup {
    html! {
        @if first.is_some() || next.is_some() {
            nav.pager aria-label="Pages" { @for (path, text) in first.into_iter().chain(next) { a.button href=(path) { (text) } } }
        }
    }
}

pub fn copyable(id: &str, label: &str, value: &str) -> Markup {
    html! {
        .field {
            label for=(id) { (label) }
            .copyable { input.mono id=(id) readonly value=(value); button type="button" data-copy=(id) { "Copy" } }
        }
    }
}

pub fn copyable_text(id: &str, title: &str, text: &str) -> Markup {
    html! {
        .heading { h2 { (title) } button type="button" data-copy=(id) { "Copy" } }
        pre.whole id=(id) tabindex="0" { (text) }
    }
}

pub fn how_to_verify(format: Format) -> Markup {
    html! { a href={ "/signatures?format=" (format) } target="_blank" { "How to verify its signature" } }
}

pub fn event_path(repository: &Repository, sequence: Sequence) -> String {
    format!("/feeds/{repository}/events/{sequence}")
}

pub fn event_link(repository: &Repository, sequence: Sequence) -> Markup {
    html! { a href=(event_path(repository, sequence)) { "#" (sequence) } }
}

/// Renders the part of `text` around the first match of `sought`, which is highlighted, or else the start of `text`.
fn excerpt(text: &str, sought: &str) -> Markup {
    let found = Finder::new("q", sought).ok().and_then(|finder| finder.find(text));
    let (from, to) = found.map_or((0, 0), |found| (found.start, found.end));
    let start = text.floor_char_boundary(from.saturating_sub(EXCERPT_BYTES_BEFORE));
    html! {
        @if start > 0 { "…" }
        (text[start..from]) @if to > from { mark { (text[from..to]) } } (text[to..text.floor_char_boundary(to + EXCERPT_BYTES)])
    }
}

/// Renders an event as a row that links to its page.
pub fn event(repository: &Repository, event: &Change, sought: &str, controls: Markup) -> Markup {
    let texts = [event.data.as_ref().map(|data| data.get()), event.artifact_id.as_deref(), event.detail.as_deref()];
    html! {
        .entry id={ "event-" (repository) "-" (event.sequence) } {
            a.event href=(event_path(repository, event.sequence)) {
                span.mono.muted { "#" (event.sequence) }
                span.clip { strong { (event.action) } @if let Some(key) = &event.key { " " code { (key) } } }
                span.clip.muted.mono.excerpt {
                    @if event.erased { "Erased" }
                    @if let Some(text) = texts.into_iter().flatten().next() { (excerpt(text, sought)) }
                }
                span.muted.end { (time(event.timestamp)) }
            }
            (controls)
        }
    }
}
