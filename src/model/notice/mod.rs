//! Notifications about a failing subscription, which are published as events in the repository `hookrail` and sent by
//! mail.

mod mail_address;

use serde::Serialize;

pub use self::mail_address::{MailAddress, MailFrom, split_addresses};
use super::attempt::ErrorCode;
use super::names::{Repository, SubscriptionId};
use super::reader::Reader;
use super::string_enum;
use super::time::Timestamp;

string_enum! {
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

string_enum! {
    /// The state of a subscription that a mail reports.
    News { Failing = "failing", Disabled = "disabled", Recovered = "recovered" }
}

string_enum! {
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
