//! The types for the catalogue of actions, portal links and a repository's settings.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_with::rust::double_option;
use utoipa::{IntoParams, ToSchema};

use super::page::PageSize;
use crate::model::catalogue::CatalogueEntry;
use crate::model::input::Edit;
use crate::model::links::WebUrl;
use crate::model::names::{Action, Repository};
use crate::model::notice::MailAddress;
use crate::model::time::Period;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct ActionView {
    pub name: Action,
    pub description: String,
    #[schema(value_type = Option<Value>)]
    pub example: Option<Box<RawValue>>,
}

impl From<CatalogueEntry> for ActionView {
    fn from(CatalogueEntry { name, description, example }: CatalogueEntry) -> Self {
        Self { name, description, example: example.and_then(|data| data.to_raw()) }
    }
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ActionPage {
    pub after: Option<Action>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<PageSize>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PortalFields {
    /// The URL that leads back to your product. Defaults to the repository's `returnUrl`.
    pub return_url: Option<WebUrl>,
    /// How long the link and its sign-in last: at most 7d. By default the link lasts 15 minutes.
    pub expires_in: Option<Period>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PortalLink {
    /// Opens the portal once.
    pub url: String,
}

/// A field that is left out stays as it is, and null clears it.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RepositoryFields {
    /// The addresses that get mail about problems with the tenants' subscriptions. Those of the repository `hookrail`
    /// get mail about all subscriptions.
    #[schema(value_type = Option<Vec<MailAddress>>, max_items = 20)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub notify: Edit<Vec<MailAddress>>,
    /// Your product's page that opens the portal. Mail links to it, and so does a portal opened without a `returnUrl`.
    #[schema(value_type = Option<WebUrl>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub return_url: Edit<WebUrl>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct RepositorySettingsView {
    pub name: Repository,
    pub notify: Vec<MailAddress>,
    pub return_url: Option<WebUrl>,
    /// Whether the worker that answers has a mail server.
    pub sends_mail: bool,
}
