//! The controls of a form, with what was typed into them and what was wrong with it.

use std::borrow::Cow;

use actix_web::ResponseError;
use actix_web::http::StatusCode;
use maud::{Markup, html};

use super::params::Params;
use super::parts::sentence;
use super::visitor::Visitor;
use crate::model::reader::Reader;
use crate::service::{Code, Error, Result};

/// Each field's name in the service's errors, and its label.
pub type Labels = &'static [(&'static str, &'static str)];

pub struct Filled<'a> {
    pub labels: Labels,
    pub values: &'a Params,
    pub error: Option<&'a Error>,
    reader: Reader,
}

/// Returns the error if a person can put it right in the form. Trouble of ours is passed on.
pub fn correctable(error: Error) -> Result<Error> {
    if matches!(error.code, Code::Unavailable | Code::Internal) { Err(error) } else { Ok(error) }
}

impl<'a> Filled<'a> {
    /// Its labels, hints and errors are put in the visitor's terms.
    pub fn new(visitor: &Visitor, labels: Labels, values: &'a Params, error: Option<&'a Error>) -> Self {
        Self { labels, values, error, reader: visitor.look.reader }
    }

    pub fn status(&self) -> StatusCode {
        self.error.map_or(StatusCode::OK, ResponseError::status_code)
    }

    pub fn label(&self, name: &str) -> Cow<'static, str> {
        self.reader.words(self.labels.iter().find(|(field, _)| *field == name).map_or("", |(_, label)| label))
    }

    /// A message with labels in place of the API's names for fields, where those are no ordinary words.
    fn in_our_words(&self, message: &str) -> String {
        let words = message.split(' ').map(|word| match self.label(word) {
            label if !label.is_empty() && (word == "since" || word.contains(|c: char| !c.is_ascii_lowercase())) => {
                format!("“{label}”")
            }
            _ => word.to_owned(),
        });
        sentence(&self.reader.words(&Vec::from_iter(words).join(" ")))
    }

    /// The error, if it is about this field or a part of it.
    pub fn problem(&self, name: &str) -> Option<String> {
        let is_meant =
            |field: &str| field.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let message = &self.error.filter(|error| is_meant(&error.field))?.message;
        Some(
            self.in_our_words(
                message.strip_prefix(name).and_then(|rest| rest.strip_prefix([' ', '.'])).unwrap_or(message),
            ),
        )
    }

    /// Any error, whether or not its field is on the page.
    pub fn summary(&self) -> Markup {
        let labelled =
            self.labels.iter().find_map(|(name, _)| Some(format!("{}: {}", self.label(name), self.problem(name)?)));
        let text = labelled.or_else(|| Some(self.in_our_words(&self.error?.message)));
        html! { @if let Some(text) = text { p.notice.bad role="alert" { (text) } } }
    }

    pub fn note(&self, name: &str, hint: &str) -> Markup {
        html! {
            @match self.problem(name) {
                Some(problem) => p.problem id={ (name) "-note" } { (problem) },
                None => p.hint id={ (name) "-note" } { (self.reader.words(hint)) },
            }
        }
    }

    fn field(&self, name: &str, hint: &str, control: Markup) -> Markup {
        html! { .field { label for=(name) { (self.label(name)) } (control) (self.note(name, hint)) } }
    }

    /// An input with no visible label.
    pub fn bare_input(&self, name: &str, example: &str) -> Markup {
        let wrong = self.problem(name).is_some();
        html! {
            input id=(name) name=(name) value=(self.values.text(name)) placeholder=(example) list={ (name) "-choices" }
                autocomplete="off" spellcheck="false" aria-label=(self.label(name)) aria-describedby={ (name) "-note" }
                aria-invalid=[wrong.then_some("true")] autofocus[wrong];
        }
    }

    pub fn input(&self, name: &str, example: &str, hint: &str) -> Markup {
        self.field(name, hint, self.bare_input(name, example))
    }

    pub fn lines(&self, name: &str, example: &str, hint: &str) -> Markup {
        let wrong = self.problem(name).is_some();
        let control = html! {
            textarea id=(name) name=(name) rows="2" placeholder=(example) spellcheck="false" aria-describedby={ (name) "-note" }
                aria-invalid=[wrong.then_some("true")] autofocus[wrong] { (self.values.text(name)) }
        };
        self.field(name, hint, control)
    }

    pub fn select(&self, name: &str, choices: &[(&str, &str)], hint: &str) -> Markup {
        let control = html! {
            select id=(name) name=(name) aria-describedby={ (name) "-note" } {
                @for (value, text) in choices { option value=(value) selected[*value == self.values.text(name)] { (text) } }
            }
        };
        self.field(name, hint, control)
    }
}
