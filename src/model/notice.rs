//! Telling people of a subscription's trouble: as an event on the repository `hookrail`, and by mail.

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
    /// Of its URL, whose path and query may be credentials.
    pub origin: Option<String>,
}

words! {
    /// What a mail says of a subscription.
    News { Failing = "failing", Disabled = "disabled", Recovered = "recovered" }
}

words! {
    /// Why an address hears of a subscription. Each topic has mails and an allowance of its own, so that
    /// customers' trouble cannot hold up word of the operator's.
    Topic {
        /// To the addresses of `hookrail`, of the operator's subscriptions.
        Own = "own",
        /// To the same, of the tenants'.
        Tenants = "tenants",
        /// To a repository's addresses, of its tenants' subscriptions.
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
