//! The fields of a page's query or of a form.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::future::{Ready, ready};
use std::str::FromStr;

use actix_web::{FromRequest, HttpRequest, dev};

use crate::clock;
use crate::model::input::{Invalid, refuse_nul, required, shown};
use crate::model::time::Timestamp;
use crate::service::{Error, Result};

/// A mistyped filter must not show the unfiltered page, so a page's query may have only these.
const QUERY_NAMES: &[&str] = &[
    "action",
    "after",
    "attempt",
    "before",
    "count",
    "done",
    "event",
    "format",
    "key",
    "language",
    "outcome",
    "q",
    "repository",
    "sequence",
    "since",
    "skip",
    "span",
    "state",
    "step",
    "stuck-after",
    "subscription",
    "tab",
    "until",
];

/// An empty field counts as absent, and the space around a value is dropped.
#[derive(Clone, Default)]
pub struct Params(BTreeMap<String, Vec<String>>);

impl Params {
    pub fn parse(encoded: &str) -> Result<Self> {
        let mut params = Self::default();
        for (name, value) in url::form_urlencoded::parse(encoded.as_bytes()) {
            refuse_nul(&shown(&name), &value)?;
            params.add(&name, value.trim());
        }
        Ok(params)
    }

    pub fn add(&mut self, name: &str, value: impl Display) {
        self.0.entry(name.into()).or_default().push(value.to_string());
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(name, values)| values.iter().map(|value| (name.as_str(), value.as_str())))
    }

    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    pub fn text(&self, name: &str) -> &str {
        self.all(name).last().map_or("", String::as_str)
    }

    fn read<T, E: Display>(&self, name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>> {
        let text = Some(self.text(name)).filter(|text| !text.is_empty());
        text.map(|text| parse(text).map_err(|problem| Invalid::new(name, problem).into())).transpose()
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.read(name, str::parse)
    }

    pub fn require<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        Ok(required(name, self.get(name)?)?)
    }

    pub fn number(&self, name: &str) -> Result<Option<u32>> {
        self.read(name, |text| text.parse().map_err(|_| "must be a whole number"))
    }

    pub fn time(&self, name: &str) -> Result<Option<Timestamp>> {
        self.read(name, |text| Timestamp::typed(text, clock::now()))
    }
}

impl FromRequest for Params {
    type Error = Error;
    type Future = Ready<Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        ready(Self::parse(request.query_string()).and_then(|query| {
            match query.0.keys().find(|name| !QUERY_NAMES.contains(&name.as_str())) {
                Some(name) => {
                    Err(Invalid::new("", format_args!("the address has the unknown parameter {}", shown(name))).into())
                }
                None => Ok(query),
            }
        }))
    }
}
