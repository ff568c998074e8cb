//! Refuses a console form that is out of date.
//!
//! A session notes the revision of each subscription that it reads, and the forms of its page carry those revisions. The
//! session that handles such a form is bound to them: [`Session::find`] then fails for a subscription that has another
//! revision, or that the form does not name. Every change finds its subscription inside its own transaction, so neither
//! a form nor an operation has anything to check by itself.
//!
//! Tokens and events need no revision. They cannot be edited, and their ids are never used again.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::error::{Code, Error, Result};
use super::session::Session;
use super::types::{SubscriptionView, json};
use crate::model::names::SubscriptionId;
use crate::model::reader::Terms;
use crate::model::subscription::Manager;
use crate::model::token::TokenHash;
use crate::store::SubscriptionKey;
use crate::store::delivery::status::Status;
use crate::store::delivery::waiting;

/// The name of the form field that holds a revision, and the [`Error::field`] of a form that is out of date.
pub const REVISION_FIELD: &str = "revision";

/// What a page showed of a subscription. Deliveries do not change it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Revision {
    id: SubscriptionId,
    /// Tells the subscription from an earlier or a later one with the same id.
    key_digest: String,
    /// `None` if the page only named the subscription.
    settings: Option<(Manager, String)>,
}

fn digest(text: &str) -> String {
    hex::encode(&TokenHash::of(text).0[..8])
}

impl Revision {
    fn of_name(id: &SubscriptionId, key: SubscriptionKey) -> Self {
        Self { id: id.clone(), key_digest: digest(&format!("{id} {key:?}")), settings: None }
    }

    fn of(status: &Status) -> Self {
        let settings = (status.manager, hex::encode(&status.definition.digest()[..8]));
        Self { settings: Some(settings), ..Self::of_name(&status.id, status.key) }
    }
}

/// What has happened to a subscription since a form was opened.
#[derive(Clone, Copy, PartialEq)]
pub enum Staleness {
    /// The form has no revision of it.
    Unknown,
    Replaced,
    HandedOver,
    TakenBack,
    Edited,
    OtherResend,
}

impl Staleness {
    fn between(shown: Option<&Revision>, present: &Revision) -> Option<Self> {
        let Some(shown) = shown else { return Some(Self::Unknown) };
        if shown.key_digest != present.key_digest {
            return Some(Self::Replaced);
        }
        match shown.settings.as_ref().zip(present.settings.as_ref())? {
            (shown, present) if shown == present => None,
            ((before, _), (now, _)) if before == now => Some(Self::Edited),
            (_, (Manager::Tenant, _)) => Some(Self::HandedOver),
            _ => Some(Self::TakenBack),
        }
    }
}

impl From<Staleness> for Error {
    fn from(staleness: Staleness) -> Self {
        let cause = |Terms { subscription, .. }: &Terms| match staleness {
            Staleness::Unknown => format!("the {subscription} may have changed"),
            Staleness::Replaced => format!("the {subscription} was deleted, and another now has its id"),
            Staleness::HandedOver => format!("the {subscription} was handed over to the customer"),
            Staleness::TakenBack => format!("the {subscription} was taken back from the customer"),
            Staleness::Edited => format!("the {subscription}'s settings were changed"),
            Staleness::OtherResend => "that resend has ended, and another has begun".to_owned(),
        };
        let message = |terms: &Terms| {
            format!("the page was out of date, so nothing was done: since it was opened, {}", cause(terms))
        };
        Self::worded(Code::Conflict, message).about(REVISION_FIELD)
    }
}

impl Error {
    pub fn is_out_of_date(&self) -> bool {
        self.field == REVISION_FIELD && self.code == Code::Conflict
    }
}

/// The revisions that a session has seen, or that its form showed.
#[derive(Default)]
pub(super) struct Revisions {
    seen: RefCell<BTreeMap<SubscriptionId, Revision>>,
    are_binding: Cell<bool>,
}

impl Revisions {
    /// Keeps the first revision of a subscription, since a page is rendered from its first read.
    fn note(&self, revision: Revision) {
        self.seen.borrow_mut().entry(revision.id.clone()).or_insert(revision);
    }

    fn staleness(&self, present: &Revision) -> Option<Staleness> {
        Staleness::between(self.seen.borrow().get(&present.id), present)
    }

    /// Notes a subscription that was read, or fails if the session's form showed it otherwise.
    pub(super) fn observe(&self, status: &Status) -> Result<()> {
        let present = Revision::of(status);
        if self.are_binding.get() {
            return self.staleness(&present).map_or(Ok(()), |staleness| Err(staleness.into()));
        }
        self.note(present);
        Ok(())
    }

    /// Notes a subscription of which only the name is shown.
    pub(super) fn observe_name(&self, id: &SubscriptionId, key: SubscriptionKey) {
        if !self.are_binding.get() {
            self.note(Revision::of_name(id, key));
        }
    }

    /// Moves on to the subscription's present revision.
    pub(super) fn accept(&self, status: &Status) {
        self.seen.borrow_mut().insert(status.id.clone(), Revision::of(status));
    }
}

impl Session {
    /// Returns the values of [`REVISION_FIELD`] for a form about all the subscriptions that this session has read.
    pub fn revisions(&self) -> Vec<String> {
        self.revisions.seen.borrow().values().map(json).collect()
    }

    /// Like [`Self::revisions`], for a form about one of them.
    pub fn revision_of(&self, id: &SubscriptionId) -> Option<String> {
        self.revisions.seen.borrow().get(id).map(json)
    }

    /// Binds the session to the revisions that a submitted form carries. One that is damaged counts as missing.
    pub fn bind_to_revisions(&self, shown: &[String]) {
        for revision in shown.iter().filter_map(|text| serde_json::from_str(text).ok()) {
            self.revisions.note(revision);
        }
        self.revisions.are_binding.set(true);
    }

    /// Reads a subscription whose form was out of date, so that the form can be shown again with the present revision.
    pub async fn reopen(&self, id: &SubscriptionId) -> Result<(SubscriptionView, Staleness)> {
        let conn = &mut self.conn().await?;
        let status = self.find_any_revision(conn, id).await?;
        let waiting = waiting::of_subscription(conn, &status).await?;
        let staleness = self.revisions.staleness(&Revision::of(&status)).unwrap_or(Staleness::Unknown);
        self.revisions.accept(&status);
        Ok((self.view(status, waiting, None), staleness))
    }
}
