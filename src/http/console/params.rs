//! The parameters of a page's query string or of a submitted form.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use actix_web::HttpRequest;

use crate::clock;
use crate::model::input::{Invalid, refuse_nul, required, shown};
use crate::model::time::Timestamp;
use crate::service::Result;

/// Values are trimmed, and an empty one counts as absent.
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

    /// Parses the query string of a page that takes the `known` parameters, and refuses any other.
    pub fn from_query(request: &HttpRequest, known: &[&str]) -> Result<Self> {
        let query = Self::parse(request.query_string())?;
        query.refuse_unknown(known)?;
        Ok(query)
    }

    /// Fails on a parameter that is not `known`. Ignoring a mistyped filter would show the unfiltered page.
    pub fn refuse_unknown(&self, known: &[&str]) -> Result<()> {
        let Some(name) = self.0.keys().find(|name| !known.contains(&name.as_str())) else { return Ok(()) };
        let message = format!("the address has the unknown parameter {}; remove it, or fix its spelling", shown(name));
        Err(Invalid::new("", message).into())
    }

    pub fn add(&mut self, name: &str, value: impl Display) {
        self.0.entry(name.into()).or_default().push(value.to_string());
    }

    /// Removes a parameter, and returns its last value.
    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)?.pop()
    }

    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(name, values)| values.iter().map(|value| (name.as_str(), value.as_str())))
    }

    pub fn all(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], Vec::as_slice)
    }

    /// Returns the parameter's last value, or an empty string.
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
        self.read(name, |text| Timestamp::parse_lenient(text, clock::now()))
    }
}
