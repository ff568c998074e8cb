//! A subscription as callers see it: its settings with every secret masked, and its state.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::credentials;
use super::session::Session;
use crate::clock;
use crate::model::advice::Advice;
use crate::model::attempt::{ErrorCode, Failure};
use crate::model::filter::ActionPattern;
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::order::Order;
use crate::model::progress::{State, WaitsFor};
use crate::model::reader::Reader;
use crate::model::receiver_url::ReceiverUrl;
use crate::model::secret::Secret;
use crate::model::subscription::{CertificateFields, Endpoint, Manager, OAuth2, OAuth2Fields, Rules};
use crate::model::time::Timestamp;
use crate::model::token::Permission;
use crate::model::waiting::Waiting;
use crate::model::{MASK, string_enum};
use crate::store::delivery::status::Status;

string_enum! {
    Source { File = "file", Api = "api" }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct SubscriptionView {
    pub id: SubscriptionId,
    pub repository: Repository,
    /// Masked. Null if another worker's file declares the subscription and there is no secret key.
    pub url: Option<String>,
    #[serde(flatten)]
    pub rules: Rules,
    /// The custom headers, with masked values.
    pub headers: BTreeMap<String, String>,
    /// Masked.
    pub client_certificate: Option<CertificateFields>,
    /// Null if the worker that answers cannot read the certificate.
    pub client_certificate_subject: Option<String>,
    pub client_certificate_expires_at: Option<Timestamp>,
    /// Masked.
    pub ca: Option<String>,
    /// The client secret is masked, and the token URL is masked like `url`.
    pub oauth2: Option<OAuth2Fields>,
    /// When each rotated secret stops signing, oldest secret first.
    pub old_secrets_until: Vec<Timestamp>,
    pub source: Source,
    /// The file that declares it on the worker that answers. For an admin only.
    pub file: Option<String>,
    /// Whether the repository's tenants own it: one of them created it, or it was handed over to them.
    pub tenant: bool,
    pub state: State,
    /// The subscription has processed every event up to this sequence.
    pub cursor: Sequence,
    pub head: Sequence,
    /// How many events it has yet to process, including those that the filters will not match.
    pub backlog: i64,
    #[serde(flatten)]
    pub waiting: Waiting,
    /// The first event of the backlog.
    pub next_sequence: Option<Sequence>,
    /// The first event that is stuck.
    pub failing_sequence: Option<Sequence>,
    /// How many events are stuck, each holding up the later ones of its key.
    pub stuck: i64,
    /// Why the events that are not stuck are waiting too, if they are.
    pub waits_for: Option<WaitsFor>,
    /// After a change of `order`: the previous order, until the events that were started under it are done.
    pub finishing_order: Option<Order>,
    pub oldest_waiting_at: Option<Timestamp>,
    pub parked: i64,
    /// Failed attempts since it began failing.
    pub failures: u32,
    pub error_code: Option<ErrorCode>,
    pub reason: Option<String>,
    /// What to do about the failure, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// The same advice, which the console puts in its reader's terms.
    #[serde(skip)]
    pub advice_kind: Option<Advice>,
    pub failing_since: Option<Timestamp>,
    pub next_attempt_at: Option<Timestamp>,
    pub last_success_at: Option<Timestamp>,
    /// The worker that runs it.
    pub owner: Option<String>,
    /// Only in the response to the call that sets it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// Only in the response to a create or an edit: why nothing will be delivered, if that is already known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub warning: Option<String>,
    /// Only in the response to a call that sets `actions`: the patterns that match nothing in the catalogue or among
    /// the feed's newest events.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_actions: Vec<ActionPattern>,
}

impl SubscriptionView {
    /// Whether the order that currently applies lets events overtake each other.
    pub fn is_parallel(&self) -> bool {
        self.finishing_order.unwrap_or(self.rules.pace.order) != Order::Feed
    }
}

impl Session {
    pub(super) fn view(&self, status: Status, waiting: Waiting, secret: Option<Secret>) -> SubscriptionView {
        let system = &self.service.system;
        let Status { id, repository, definition, progress, .. } = &status;
        let format = definition.rules.format;
        let shows_file =
            system.declared().subscriptions.contains_key(&status.key) && self.caller.may(Permission::Administer);
        let endpoint = system.endpoint(status.key, (id, repository), definition);
        // The pattern has no `..`, so that a new secret field cannot be left out of the view unnoticed.
        let (url, headers, signing, access) = match &endpoint {
            Some(Endpoint { url, tenant_url: _, headers, signing, access }) => {
                (Some(url), headers.as_slice(), Some(signing), Some(access))
            }
            None => Default::default(),
        };
        let mask = || Some(MASK.to_owned());
        let (subject, expires_at) = access.and_then(credentials::describe).unzip();
        let retiring = signing.into_iter().flat_map(|signing| signing.retiring(format, clock::now()));
        let failure = progress.failure.as_ref().map(|failure| self.visible(failure));
        let advice_kind = failure.as_ref().map(Failure::advice);
        SubscriptionView {
            url: url.map(|url| self.masked_url(url, format.spec().has_secret_url_path)),
            client_certificate: access
                .and_then(|it| it.client_certificate.as_ref())
                .map(|_| CertificateFields { certificate: mask(), key: mask() }),
            client_certificate_subject: subject,
            client_certificate_expires_at: expires_at,
            ca: access.and_then(|it| it.ca.as_ref()).and_then(|_| mask()),
            oauth2: access.and_then(|it| it.oauth2.as_ref()).map(|client| self.masked_oauth2(client)),
            old_secrets_until: retiring.map(|old| old.until).collect(),
            headers: headers.iter().map(|header| (header.name.clone(), MASK.into())).collect(),
            source: if status.manager == Manager::File { Source::File } else { Source::Api },
            file: shows_file.then(|| system.declared().file.display().to_string()),
            tenant: status.manager == Manager::Tenant,
            state: progress.state(status.detached),
            cursor: progress.cursor,
            head: status.head,
            backlog: status.backlog,
            waiting,
            next_sequence: status.next.map(|(sequence, _)| sequence),
            failing_sequence: status.stuck_sequence,
            stuck: status.stuck,
            waits_for: status.waits_for.filter(|_| progress.suspension.is_none() && !status.detached),
            finishing_order: status.window_order.filter(|order| *order != definition.rules.pace.order),
            oldest_waiting_at: status.next.map(|(_, at)| at),
            parked: status.parked,
            failures: progress.failures,
            error_code: progress.failure.as_ref().map(|failure| failure.code),
            reason: failure.as_ref().map(Failure::reason),
            advice: advice_kind.map(|advice| advice.text(Reader::Operator.terms())),
            advice_kind,
            failing_since: progress.failing_since,
            next_attempt_at: progress.next_attempt_at.filter(|_| progress.suspension.is_none() && !status.detached),
            last_success_at: progress.last_success_at,
            owner: status.owner.map(|worker| worker.to_string()),
            secret: secret.map(|secret| secret.expose().to_owned()),
            warning: None,
            unknown_actions: Vec::new(),
            id: status.id,
            repository: status.repository,
            rules: status.definition.rules,
        }
    }

    /// Returns the URL with its secret parts masked. A caller who may only read gets just its origin.
    fn masked_url(&self, url: &ReceiverUrl, mask_path: bool) -> String {
        if self.caller.may(Permission::Manage) { url.masked(mask_path) } else { url.origin().to_owned() }
    }

    fn masked_oauth2(&self, client: &OAuth2) -> OAuth2Fields {
        OAuth2Fields {
            token_url: Some(self.masked_url(&client.token_url, false)),
            client_id: Some(if self.caller.may(Permission::Manage) { client.client_id.clone() } else { MASK.into() }),
            client_secret: Some(MASK.into()),
            scope: Some(client.scope.clone()),
            audience: Some(client.audience.clone()),
            client_secret_file: None,
        }
    }
}
