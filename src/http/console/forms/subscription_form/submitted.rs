//! Converts a submitted subscription form to the fields of a create or an edit.

use super::changes::{self, has_additions};
use super::inputs::{ACTION_BOXES, ACTION_SCOPE, ALL, INPUTS, LISTED, MOVE_ON, POLICY, PROJECT_SCOPE};
use crate::http::console::params::Params;
use crate::model::filter::{self, ActionPattern};
use crate::model::headers::{self, HeaderFields};
use crate::model::input::{Edit, Invalid, Object};
use crate::model::retry::{Policy, RetryFields};
use crate::model::subscription::{CertificateFields, Format, OAuth2Fields, SubscriptionFields};
use crate::model::time::Period;
use crate::service::fields::{self, Field, Typed};
use crate::service::types::SubscriptionView;
use crate::service::{Code, Error, Result};

/// The limit when “move on” is chosen and no number is typed. The input shows it as its example.
const DEFAULT_RETRY_LIMIT: u32 = 3;

pub struct Submitted<'a> {
    pub values: &'a Params,
    /// The subscription that is edited, or `None` for a create.
    pub old: Option<&'a SubscriptionView>,
}

impl Typed for Submitted<'_> {
    fn text(&self, field: Field) -> Option<&str> {
        self.is_given(field).then(|| self.values.text(field.name()))
    }
}

impl Submitted<'_> {
    /// Returns the fields to save: all of them for a create, and only the changed ones for an edit.
    pub fn fields(&self, defaults: &Policy) -> Result<SubscriptionFields> {
        let secret = self.secret()?;
        let actions = self.actions()?;
        let projects = self.projects()?;
        let retry = self.retry(defaults)?;
        let id = self.values.get(Field::Id.name())?;
        let repository = self.values.get(Field::Repository.name())?;
        self.values.require::<String>(Field::Url.name())?;
        let common = fields::read(self)?;
        Ok(SubscriptionFields {
            id,
            repository,
            secret,
            actions,
            projects,
            retry: Some(Some(Object(retry))),
            headers: self.headers()?,
            client_certificate: self.client_certificate(),
            ca: self.edit(Field::Ca)?,
            oauth2: self.oauth2(),
            tenant: self.tenant()?,
            ..common
        })
    }

    fn is_given(&self, field: Field) -> bool {
        self.old.is_none() || input_names(field).any(|name| changes::is_changed(self.values, name))
    }

    fn owned_text(&self, field: Field) -> Option<String> {
        self.text(field).map(String::from)
    }

    fn secret(&self) -> Result<Option<String>> {
        let format = self.values.get::<Format>(Field::Format.name())?;
        let secret = self.values.get(Field::Secret.name())?;
        if let Some(format) = format
            && secret.is_some()
            && !format.is_signed()
        {
            let request = if format.spec().is_chat_message { "a chat message" } else { "this format" };
            let problem = format_args!("is not used in {request}; clear it, or choose another format");
            return Err(Invalid::new(Field::Secret.name(), problem).into());
        }
        Ok(secret)
    }

    fn actions(&self) -> Result<Edit<Vec<ActionPattern>>> {
        let ticked = self.values.all(ACTION_BOXES).iter().map(String::as_str);
        let typed = self.values.text(Field::Actions.name()).split([',', ' ']);
        let entries = filter::entries(ticked.chain(typed))
            .map_err(|_| Error::worded(Code::InvalidInput, ActionPattern::rule).about(Field::Actions.name()))?;
        self.scoped(Field::Actions, ACTION_SCOPE, entries)
    }

    /// Splits the projects at line breaks and commas. A line that is one of the current projects is kept whole, because
    /// a name may contain a comma.
    fn projects(&self) -> Result<Edit<Vec<String>>> {
        let current = self.old.and_then(|old| old.rules.filter.projects.as_deref()).unwrap_or_default();
        let mut names = Vec::new();
        for line in self.values.text(Field::Projects.name()).lines() {
            if current.iter().any(|name| name == line.trim()) {
                names.push(line);
            } else {
                names.extend(line.split(','));
            }
        }
        let Ok(entries) = filter::entries(names);
        self.scoped(Field::Projects, PROJECT_SCOPE, entries)
    }

    /// Returns a filter's list, or null for everything, as the radio buttons named `scope` say. An emptied list never
    /// means everything.
    fn scoped<T>(&self, field: Field, scope: &str, entries: Option<Vec<T>>) -> Result<Edit<Vec<T>>> {
        let refuse = |problem| Err(Invalid::new(field.name(), problem).into());
        let has_new_entries = input_names(field).any(|name| name != scope && has_additions(self.values, name));
        let list = match self.values.text(scope) {
            LISTED if entries.is_none() => return refuse("must list at least one; or choose “All”"),
            ALL if has_new_entries => {
                return refuse("lists some, but “All” is chosen; choose “Only these”, or clear them");
            }
            ALL => None,
            _ => entries,
        };
        Ok(self.is_given(field).then_some(list))
    }

    fn retry(&self, defaults: &Policy) -> Result<RetryFields> {
        Ok(RetryFields {
            first: self.pause(Field::RetryFirst, defaults.retry.first)?,
            max: self.pause(Field::RetryMax, defaults.retry.max)?,
            limit: self.retry_limit()?,
        })
    }

    /// A pause that an edit has cleared goes back to its `default`.
    fn pause(&self, field: Field, default: Period) -> Result<Option<Period>> {
        Ok(match self.edit(field)? {
            Some(None) if self.old.is_some() => Some(default),
            edit => edit.flatten(),
        })
    }

    fn retry_limit(&self) -> Result<Edit<u32>> {
        let name = Field::RetryLimit.name();
        let limit = match (self.values.text(POLICY), self.values.number(name)?) {
            (MOVE_ON, limit) => limit.or(Some(DEFAULT_RETRY_LIMIT)),
            (_, Some(_)) if changes::is_changed(self.values, name) => {
                let problem = "counts only if you choose to move on; choose that, or clear the number";
                return Err(Invalid::new(name, problem).into());
            }
            _ => None,
        };
        Ok(self.is_given(Field::RetryLimit).then_some(limit))
    }

    fn headers(&self) -> Result<Edit<HeaderFields>> {
        let Some(text) = self.text(Field::Headers) else { return Ok(None) };
        Ok(Some(Some(headers::from_lines(text.lines())?)))
    }

    fn client_certificate(&self) -> Edit<Object<CertificateFields>> {
        let pair = CertificateFields {
            certificate: self.owned_text(Field::Certificate),
            key: self.owned_text(Field::CertificateKey),
        };
        self.group(&[Field::Certificate, Field::CertificateKey], pair)
    }

    fn oauth2(&self) -> Edit<Object<OAuth2Fields>> {
        let client = OAuth2Fields {
            token_url: self.owned_text(Field::TokenUrl),
            client_id: self.owned_text(Field::ClientId),
            client_secret: self.owned_text(Field::ClientSecret),
            scope: self.owned_text(Field::Scope).map(Some),
            audience: self.owned_text(Field::Audience).map(Some),
            client_secret_file: None,
        };
        self.group(&[Field::TokenUrl, Field::ClientId, Field::ClientSecret, Field::Scope, Field::Audience], client)
    }

    /// Emptying all inputs of a group removes the setting. A required input that is emptied alone is refused later.
    fn group<T>(&self, members: &[Field], object: T) -> Edit<Object<T>> {
        let is_given = members.iter().any(|field| self.is_given(*field));
        let is_filled = members.iter().any(|field| !self.values.text(field.name()).is_empty());
        is_given.then_some(is_filled.then_some(Object(object)))
    }

    /// A browser leaves out a box that is not ticked. That means false only if the form says what it showed.
    fn tenant(&self) -> Result<Option<bool>> {
        Ok(match self.edit(Field::Tenant)? {
            Some(None) if self.old.is_some() && !self.values.text(changes::DIGESTS).is_empty() => Some(false),
            edit => edit.flatten(),
        })
    }
}

fn input_names(field: Field) -> impl Iterator<Item = &'static str> {
    INPUTS.iter().filter(move |input| input.field == field).map(|input| input.name)
}
