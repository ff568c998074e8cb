//! Renders a form's inputs with their submitted values and validation errors.

use actix_web::ResponseError;
use actix_web::http::StatusCode;
use maud::{Markup, html};

use super::parts::sentence;
use crate::http::console::params::Params;
use crate::http::console::visitor::Visitor;
use crate::model::reader::Reader;
use crate::service::{Code, Error, Result};

/// Pairs each field's name, as the service's errors give it, with its label.
pub type Labels = &'static [(&'static str, &'static str)];

/// A form's values, and the error from submitting them, if any.
pub struct FormState<'a> {
    pub labels: Labels,
    pub values: &'a Params,
    pub error: Option<&'a Error>,
    reader: Reader,
}

/// Returns `Ok(error)` if the user can fix it in the form, and `Err(error)` if it is the server's fault or the form is
/// out of date.
pub fn user_error(error: Error) -> Result<Error> {
    let is_beyond_form = matches!(error.code, Code::Unavailable | Code::Internal) || error.is_out_of_date();
    if is_beyond_form { Err(error) } else { Ok(error) }
}

impl<'a> FormState<'a> {
    /// The form's labels and errors are in the visitor's terms.
    pub fn new(visitor: &Visitor, labels: Labels, values: &'a Params, error: Option<&'a Error>) -> Self {
        Self { labels, values, error, reader: visitor.branding.reader }
    }

    pub fn status(&self) -> StatusCode {
        self.error.map_or(StatusCode::OK, ResponseError::status_code)
    }

    pub fn label(&self, name: &str) -> String {
        let label = self.labels.iter().find(|(field, _)| *field == name);
        label.map(|(_, label)| self.reader.terms().label(name, label)).unwrap_or_default()
    }

    /// Replaces the API's field names in a message with their labels. Names that are also ordinary words are left
    /// alone.
    fn with_labels(&self, message: &str) -> String {
        let words = message.split(' ').map(|word| match self.label(word) {
            label if !label.is_empty() && (word == "since" || word.contains(|c: char| !c.is_ascii_lowercase())) => {
                format!("“{label}”")
            }
            _ => word.to_owned(),
        });
        sentence(&Vec::from_iter(words).join(" "))
    }

    /// Returns the error's message if it is about this field or one of its subfields.
    pub fn problem(&self, name: &str) -> Option<String> {
        let is_meant =
            |field: &str| field.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
        let message = self.error.filter(|error| is_meant(&error.field))?.message_for(self.reader);
        let name = self.reader.terms().of_field(name).unwrap_or(name);
        Some(
            self.with_labels(
                message.strip_prefix(name).and_then(|rest| rest.strip_prefix([' ', '.'])).unwrap_or(message),
            ),
        )
    }

    /// Renders the error at the top of the form, whether or not its field is on the page.
    pub fn summary(&self) -> Markup {
        let labelled =
            self.labels.iter().find_map(|(name, _)| Some(format!("{}: {}", self.label(name), self.problem(name)?)));
        let text = labelled.or_else(|| Some(self.with_labels(self.error?.message_for(self.reader))));
        html! { @if let Some(text) = text { p.notice.bad role="alert" { (text) } } }
    }

    /// Renders the line below a field: its error if it has one, or else the hint.
    pub fn note(&self, name: &str, hint: &str) -> Markup {
        html! {
            @match self.problem(name) {
                Some(problem) => p.field-error id={ (name) "-note" } { (problem) },
                None => p.hint id={ (name) "-note" } { (hint) },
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

    /// A text area with no visible label.
    pub fn bare_textarea(&self, name: &str, example: &str) -> Markup {
        let wrong = self.problem(name).is_some();
        let rows = self.values.text(name).lines().count().clamp(2, 8);
        html! {
            textarea id=(name) name=(name) rows=(rows) placeholder=(example) spellcheck="false" aria-label=(self.label(name))
                aria-describedby={ (name) "-note" } aria-invalid=[wrong.then_some("true")] autofocus[wrong] { (self.values.text(name)) }
        }
    }

    pub fn textarea(&self, name: &str, example: &str, hint: &str) -> Markup {
        self.field(name, hint, self.bare_textarea(name, example))
    }

    pub fn checkbox(&self, name: &str, title: &str, hint: &str) -> Markup {
        html! {
            label.option {
                input type="checkbox" name=(name) value="true" checked[self.values.text(name) == "true"];
                span { strong { (title) } small { (hint) } }
            }
            (self.note(name, ""))
        }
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
