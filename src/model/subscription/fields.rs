//! A subscription as users write it, in the API and in the file.

use serde::{Deserialize, Serialize};
use serde_with::rust::double_option;
use utoipa::ToSchema;

use super::Format;
use crate::model::filter::ActionPattern;
use crate::model::headers::HeaderFields;
use crate::model::input::{Edit, Object};
use crate::model::names::{Repository, SubscriptionId};
use crate::model::order::{Order, RateLimit};
use crate::model::retry::RetryFields;
use crate::model::time::Period;

/// A new subscription needs `url`, and `repository` unless the token has one. In an edit, a field
/// that is left out stays as it is, null clears it, and a mask means unchanged.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SubscriptionFields {
    pub id: Option<SubscriptionId>,
    pub repository: Option<Repository>,
    #[schema(max_length = 2048, pattern = r"^https?://[^\s#]+$", example = "https://example.com/hooks")]
    pub url: Option<String>,
    /// Generated when absent. The formats {formats_with_base64_secret} need `whsec_<base64>`.
    #[schema(min_length = 16, max_length = 4096)]
    pub secret: Option<String>,
    #[schema(value_type = Option<String>, max_length = 2048, pattern = r"^[^\x00]*$")]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub name: Edit<String>,
    pub format: Option<Format>,
    #[schema(value_type = Option<Vec<ActionPattern>>, min_items = 1, max_items = 1000)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub actions: Edit<Vec<ActionPattern>>,
    #[schema(value_type = Option<Vec<String>>, min_items = 1, max_items = 1000)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub projects: Edit<Vec<String>>,
    #[schema(value_type = Option<RetryFields>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub retry: Edit<Object<RetryFields>>,
    #[schema(value_type = Option<Period>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub disable_after: Edit<Period>,
    #[schema(value_type = Option<std::collections::BTreeMap<String, String>>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub headers: Edit<HeaderFields>,
    #[schema(value_type = Option<u32>, minimum = 2, maximum = 1000)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub batch: Edit<u32>,
    #[schema(value_type = Option<Order>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub order: Edit<Order>,
    /// For the orders `key` and `none`: 16 when absent, and at most 64 for a tenant.
    #[schema(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub concurrency: Edit<u32>,
    /// The most requests a second, evenly spaced. When absent, {default_rate_limits}, and otherwise no limit.
    #[schema(value_type = Option<f64>, exclusive_minimum = 0, maximum = 1000000)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub rate_limit: Edit<RateLimit>,
    /// How long the receiver has to answer: 1s to 30s, and 10s when absent.
    #[schema(value_type = Option<Period>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub timeout: Edit<Period>,
    /// The TLS client certificate, which is presented to a receiver or a token server that asks for one.
    #[schema(value_type = Option<CertificateFields>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub client_certificate: Edit<Object<CertificateFields>>,
    /// Certificate authorities in PEM that this subscription trusts in addition to the worker's.
    #[schema(value_type = Option<String>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub ca: Edit<String>,
    #[schema(value_type = Option<OAuth2Fields>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub oauth2: Edit<Object<OAuth2Fields>>,
    /// An admin hands the subscription over to the repository's tenants with true, and takes it back with false.
    pub tenant: Option<bool>,
    /// Only the subscription file may have `secretFile` and `nextSecretFile`.
    #[schema(ignore)]
    pub secret_file: Option<String>,
    #[schema(ignore)]
    pub next_secret_file: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RotationFields {
    /// Generated when absent.
    #[schema(min_length = 16, max_length = 4096)]
    pub secret: Option<String>,
    /// How long the old secret keeps signing beside the new one: 24h when absent. With `0s` every old secret stops at
    /// once.
    pub overlap: Option<Period>,
}

/// A client certificate and its key, in PEM. In an edit, a field that is left out or masked stays as it is.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CertificateFields {
    /// The certificate, followed by any intermediate certificates.
    pub certificate: Option<String>,
    /// The private key, which must not be encrypted.
    pub key: Option<String>,
}

/// The client credentials grant of RFC 6749. `tokenUrl`, `clientId` and `clientSecret` are required. In an edit, a
/// field that is left out or masked stays as it is.
#[serde_with::skip_serializing_none]
#[derive(Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OAuth2Fields {
    pub token_url: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    /// The scopes, separated by spaces.
    #[schema(value_type = Option<String>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub scope: Edit<String>,
    #[schema(value_type = Option<String>)]
    #[serde(default, with = "double_option", skip_serializing_if = "Option::is_none")]
    pub audience: Edit<String>,
    /// Only the subscription file may have this.
    #[schema(ignore)]
    pub client_secret_file: Option<String>,
}
