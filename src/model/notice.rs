//! Notifications about a failing subscription, which are published as events in the repository `hookrail` and sent by
//! mail.

use std::fmt;
use std::str::FromStr;

use diesel::deserialize::FromSqlRow;
use diesel::expression::AsExpression;
use serde::Serialize;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;

use super::attempt::ErrorCode;
use super::names::{Repository, SubscriptionId};
use super::reader::Reader;
use super::time::Timestamp;
use super::words;

words! {
    NoticeAction {
        AlertRaised = "webhook.alert_raised", AlertCleared = "webhook.alert_cleared", Disabled = "webhook.disabled",
    }
}

/// The `data` of a notice.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub subscription: SubscriptionId,
    pub repository: Repository,
    pub error_code: Option<ErrorCode>,
    pub failing_since: Option<Timestamp>,
    pub name: Option<String>,
    /// The origin of the subscription's URL. The path and the query are left out, since they may be credentials.
    pub origin: Option<String>,
}

words! {
    /// The state of a subscription that a mail reports.
    News { Failing = "failing", Disabled = "disabled", Recovered = "recovered" }
}

words! {
    /// Why an address is told about a subscription. Each topic has its own mails and its own rate limit, so that mail
    /// about tenants' subscriptions cannot delay mail about the operator's.
    Topic {
        /// About the operator's subscriptions, to the addresses of the repository `hookrail`.
        Own = "own",
        /// About tenants' subscriptions, to the addresses of the repository `hookrail`.
        Tenants = "tenants",
        /// About tenants' subscriptions, to the addresses of their own repository.
        Customer = "customer",
    }
}

impl Topic {
    pub fn reader(self) -> Reader {
        if self == Self::Customer { Reader::Customer } else { Reader::Operator }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, ToSchema, AsExpression, FromSqlRow, SerializeDisplay, DeserializeFromStr)]
#[diesel(sql_type = diesel::sql_types::Text)]
#[schema(value_type = String, example = "ops@example.com")]
pub struct MailAddress(pub lettre::Address);

impl MailAddress {
    pub fn as_str(&self) -> &str {
        self.0.as_ref()
    }
}

impl FromStr for MailAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.trim().parse().map(Self).map_err(|_| "must list e-mail addresses such as ops@example.com, each by itself")
    }
}

impl fmt::Display for MailAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
