//! Small pieces that several pages use.

use maud::{Markup, html};

use crate::clock;
use crate::http::error::ApiError;
use crate::http::input::Params;
use crate::http::wire::{Change, SubscriptionView};
use crate::model::progress::State;
use crate::model::time::Timestamp;

/// As much of an event's data as a list shows.
const DATA_BYTES: usize = 16 << 10;

pub fn capital(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// One of our messages, as a page shows it.
pub fn sentence(message: &str) -> String {
    capital(message) + "."
}

/// `12,345`.
pub fn number(count: impl Into<i64>) -> String {
    let digits = count.into().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

pub fn counted(count: impl Into<i64>, thing: &str) -> String {
    let count = count.into();
    format!("{} {thing}{}", number(count), if count == 1 { "" } else { "s" })
}

pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(at) title=(at) { (at.relative_to(clock::now())) } }
}

pub fn time_or(at: Option<Timestamp>, otherwise: &str) -> Markup {
    at.map_or_else(|| html! { span.muted { (otherwise) } }, time)
}

pub fn badge(state: State) -> Markup {
    html! { span class={ "badge " (state) } { (capital(state.as_str())) } }
}

pub fn title_of(view: &SubscriptionView) -> &str {
    view.rules.name.as_deref().filter(|name| !name.trim().is_empty()).unwrap_or(view.id.as_str())
}

/// A path with those of the parameters that are not empty.
pub fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

pub fn back(path: &str, text: &str) -> Markup {
    html! { a.back href=(path) { "← " (text) } }
}

pub fn empty(title: &str, help: Markup) -> Markup {
    html! { .empty { h2 { (title) } (help) } }
}

/// Links to the first and the next page, where there is one.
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

/// A row that opens to show the whole event.
pub fn event(event: &Change, controls: Markup) -> Markup {
    let data = event.data.as_ref().map(|data| data.get());
    let facts = [("Artifact", &event.artifact_id), ("Detail", &event.detail), ("Project", &event.project)];
    html! {
        .entry id={ "event-" (event.sequence) } {
            details {
                summary.event {
                    span.mono.muted { "#" (event.sequence) }
                    strong.clip { (event.action) }
                    span.clip.muted.mono.wide { @if let Some(text) = event.artifact_id.as_deref().or(data) { (text[..text.floor_char_boundary(120)]) } }
                    span.muted.end { (time(event.timestamp)) }
                }
                .opened {
                    dl.facts {
                        dt { "Published" } dd { (event.timestamp) }
                        @for (label, text) in facts { @if let Some(text) = text { dt { (label) } dd { (text) } } }
                        @if let Some(key) = &event.key { dt { "Key" } dd { (key) } }
                    }
                    @if let Some(data) = data {
                        pre tabindex="0" { (data[..data.floor_char_boundary(DATA_BYTES)]) @if data.len() > DATA_BYTES { " … (cut short)" } }
                    }
                }
            }
            (controls)
        }
    }
}

/// What was typed into a form, and what was wrong with it.
pub struct Filled<'a> {
    pub values: &'a Params,
    pub error: Option<&'a ApiError>,
}

impl Filled<'_> {
    /// The error, if it is about this field or a part of it.
    pub fn problem(&self, name: &str) -> Option<String> {
        let error = self.error.filter(|error| {
            error.field == name || error.field.strip_prefix(name).is_some_and(|rest| rest.starts_with('.'))
        })?;
        Some(sentence(error.message.strip_prefix(&format!("{name} ")).unwrap_or(&error.message)))
    }

    /// An error that belongs to none of these fields.
    pub fn other_problem(&self, names: &[&str]) -> Markup {
        let error = self.error.filter(|_| names.iter().all(|name| self.problem(name).is_none()));
        html! { @if let Some(error) = error { p.notice.bad role="alert" { (sentence(&error.message)) } } }
    }

    pub fn note(&self, name: &str, hint: &str) -> Markup {
        html! {
            @match self.problem(name) {
                Some(problem) => p.problem id={ (name) "-note" } role="alert" { (problem) },
                None => p.hint id={ (name) "-note" } { (hint) },
            }
        }
    }

    fn field(&self, name: &str, label: &str, hint: &str, control: Markup) -> Markup {
        html! { .field { label for=(name) { (label) } (control) (self.note(name, hint)) } }
    }

    pub fn bare_input(&self, name: &str, example: &str, label: Option<&str>) -> Markup {
        let wrong = self.problem(name).is_some();
        html! {
            input id=(name) name=(name) value=(self.values.text(name)) placeholder=(example) list={ (name) "-choices" }
                autocomplete="off" spellcheck="false" aria-label=[label] aria-describedby={ (name) "-note" }
                aria-invalid=[wrong.then_some("true")] autofocus[wrong];
        }
    }

    pub fn input(&self, name: &str, label: &str, example: &str, hint: &str) -> Markup {
        self.field(name, label, hint, self.bare_input(name, example, None))
    }

    pub fn lines(&self, name: &str, label: &str, example: &str, hint: &str) -> Markup {
        let wrong = self.problem(name).is_some();
        let control = html! {
            textarea id=(name) name=(name) rows="2" placeholder=(example) spellcheck="false" aria-describedby={ (name) "-note" }
                aria-invalid=[wrong.then_some("true")] autofocus[wrong] { (self.values.text(name)) }
        };
        self.field(name, label, hint, control)
    }

    pub fn select(&self, name: &str, label: &str, choices: &[(&str, &str)], hint: &str) -> Markup {
        let control = html! {
            select id=(name) name=(name) aria-describedby={ (name) "-note" } {
                @for (value, text) in choices { option value=(value) selected[*value == self.values.text(name)] { (text) } }
            }
        };
        self.field(name, label, hint, control)
    }
}
