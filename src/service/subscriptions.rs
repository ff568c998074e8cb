//! Creating, reading, editing and deleting subscriptions.

use std::collections::HashMap;

use super::credentials;
use super::error::{Code, Error, Result};
use super::feeds::await_sequencer;
use super::session::Session;
use super::shares::Cost;
use super::tenants::check_tenant_limit;
use super::types::{List, NewSecret, PageSize, Source, SubscriptionQuery, SubscriptionView, Summary, SummaryQuery};
use crate::clock;
use crate::model::MASK;
use crate::model::attempt::Failure;
use crate::model::input::Invalid;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::progress::State;
use crate::model::reader::{Reader, Terms};
use crate::model::secret::Secret;
use crate::model::subscription::{
    Access, CertificateFields, Manager, RotationFields, Subscription, SubscriptionFields,
};
use crate::model::time::Period;
use crate::model::token::Permission;
use crate::model::waiting::Waiting;
use crate::outbound::SendError;
use crate::store::access::seal::{HOW_TO_MAKE_A_KEY, Sealer};
use crate::store::delivery::status::{self, Scope, Status};
use crate::store::delivery::{attempts, control, subscriptions, waiting};
use crate::store::feed::retention;
use crate::store::{self, Conn};

pub struct Overview {
    pub counts: Vec<(State, u32)>,
    /// Each subscription with the outcomes of its latest attempts, oldest first. `true` is a success.
    pub rows: Vec<(SubscriptionView, Vec<bool>)>,
}

/// Fails for a subscription that a file declares, since the API may not change it.
fn refuse_file_subscription(status: &Status) -> Result<()> {
    match status.manager {
        Manager::File => Err(Error::new(
            Code::Conflict,
            "this subscription belongs to a subscription file; change it there, or with `hookrail configure`",
        )),
        _ => Ok(()),
    }
}

impl Session {
    fn sealer(&self) -> Result<&Sealer> {
        self.sealer_if_any().ok_or_else(|| {
            Error::worded(Code::Conflict, |terms| {
                format!("this worker has no secret key to encrypt {} with: {HOW_TO_MAKE_A_KEY}", terms.a_subscription)
            })
        })
    }

    async fn views(&self, conn: &mut Conn, statuses: Vec<Status>) -> Result<Vec<SubscriptionView>> {
        let counts = waiting::of_subscriptions(conn, &statuses).await?;
        Ok(statuses.into_iter().zip(counts).map(|(status, waiting)| self.view(status, waiting, None)).collect())
    }

    pub(super) fn view(&self, status: Status, waiting: Waiting, secret: Option<Secret>) -> SubscriptionView {
        let (system, Status { id, repository, definition, progress, .. }) = (&self.service.system, &status);
        let shows_file =
            system.declared().subscriptions.contains_key(&status.key) && self.caller.may(Permission::Administer);
        let endpoint = system.endpoint(status.key, (id, repository), definition);
        let url = endpoint
            .as_ref()
            .map(|endpoint| self.masked_url(&endpoint.url, definition.rules.format.spec().has_secret_url_path));
        let (access, mask) = (endpoint.as_ref().map(|endpoint| &endpoint.access), || Some(MASK.to_owned()));
        let (subject, expires_at) = access.and_then(credentials::describe).unzip();
        let retiring = endpoint.iter().flat_map(|to| to.signing.retiring(definition.rules.format, clock::now()));
        let failure = progress.failure.as_ref().map(|failure| self.visible(failure));
        let advice_kind = failure.as_ref().map(Failure::advice);
        SubscriptionView {
            url,
            client_certificate: access
                .and_then(|it| it.client_certificate.as_ref())
                .map(|_| CertificateFields { certificate: mask(), key: mask() }),
            client_certificate_subject: subject,
            client_certificate_expires_at: expires_at,
            ca: access.and_then(|it| it.ca.as_ref()).and_then(|_| mask()),
            oauth2: access.and_then(|it| it.oauth2.as_ref()).map(|client| self.masked_oauth2(client)),
            old_secrets_until: retiring.map(|old| old.until).collect(),
            headers: endpoint.into_iter().flat_map(|to| to.headers).map(|header| (header.name, MASK.into())).collect(),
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

    pub async fn subscription(&self, id: &SubscriptionId) -> Result<SubscriptionView> {
        let conn = &mut self.conn().await?;
        let status = self.find(conn, id).await?;
        let waiting = waiting::of_subscription(conn, &status).await?;
        Ok(self.view(status, waiting, None))
    }

    pub async fn subscriptions(&self, query: SubscriptionQuery) -> Result<List<SubscriptionView>> {
        let (SubscriptionQuery { repository, state, after, .. }, limit) =
            (query.clone(), PageSize::or_default(query.limit));
        let scope = self.scope_within(repository)?;
        let conn = &mut self.conn().await?;
        let found = status::list(conn, &scope, state, after.as_ref(), limit + 1).await?;
        Ok(List::page(self.views(conn, found).await?, limit, |view| view.id.to_string()))
    }

    fn scope_within(&self, repository: Option<Repository>) -> Result<Scope> {
        repository
            .as_ref()
            .map_or_else(|| self.require(Permission::Read), |named| self.require_in(Permission::Read, named))?;
        Ok(Scope { repository: repository.or(self.caller.repository.clone()), ..self.scope() })
    }

    pub async fn summary(&self, SummaryQuery { repository }: SummaryQuery) -> Result<Summary> {
        const MAX_LISTED: usize = 50;
        const MAX_LAG: Period = Period::seconds(60);
        let (scope, conn) = (self.scope_within(repository)?, &mut self.conn().await?);
        let counts = HashMap::<_, _>::from_iter(status::count(conn, &scope, "").await?);
        let mut troubled = status::find_page(conn, &scope, "", None, ("", 0), MAX_LISTED).await?;
        troubled.retain(|status| status.progress.state(status.detached) != State::Active);
        troubled.extend(status::behind(conn, &scope, clock::now() - MAX_LAG, MAX_LISTED - troubled.len()).await?);
        let count = |state| counts.get(&state).copied().unwrap_or_default();
        Ok(Summary {
            active: count(State::Active),
            failing: count(State::Failing),
            disabled: count(State::Disabled),
            paused: count(State::Paused),
            detached: count(State::Detached),
            troubled: self.views(conn, troubled).await?,
        })
    }

    pub async fn overview(&self, text: &str, state: Option<State>, skip: usize, limit: usize) -> Result<Overview> {
        self.require(Permission::Read)?;
        let (conn, scope) = (&mut self.conn().await?, self.scope());
        let found = status::find_page(conn, &scope, text, state, ("", skip), limit).await?;
        let keys = Vec::from_iter(found.iter().map(|status| status.key));
        let mut outcomes = attempts::recent_outcomes(conn, &keys, 24).await?;
        let outcomes = keys.iter().map(|key| outcomes.remove(key).unwrap_or_default());
        let rows = self.views(conn, found).await?.into_iter().zip(outcomes);
        Ok(Overview { rows: rows.collect(), counts: status::count(conn, &scope, text).await? })
    }

    pub async fn create(&self, mut fields: SubscriptionFields) -> Result<SubscriptionView> {
        self.charge(Cost::Change)?;
        let (system, manager) =
            (&self.service.system, self.requested_manager(&fields)?.unwrap_or(self.caller.manager()));
        if self.caller.is_tenant() && fields.id.is_some() {
            return Err(Invalid::new("id", "is generated for a manage token; leave it out").into());
        }
        fields.format = fields.format.or(self.allowed_formats().and_then(|allowed| allowed.first().copied()));
        fields.format.map_or(Ok(()), |format| self.check_format(format))?;
        let own = self.caller.repository.as_ref();
        let (subscription, secret) = Subscription::create(fields, manager, own, system.settings.defaults)?;
        let Subscription { id, repository, .. } = &subscription;
        self.require_in(Permission::Manage, repository)?;
        credentials::check_changes(&subscription.endpoint.access, &Access::default())?;
        let sealer = self.sealer()?;
        await_sequencer(system.flush([repository.clone()])).await?;
        let made = store::manage(&mut self.conn().await?, async |conn| {
            if let Some(other) = status::find(conn, &Scope::default(), id).await? {
                let message = |Terms { subscription, .. }: &Terms| {
                    if other.detached {
                        format!("id is already used by a detached {subscription}; delete that first")
                    } else {
                        format!("id is already used by another {subscription}")
                    }
                };
                return Err(Error::worded(Code::Conflict, message).about("id"));
            }
            if manager == Manager::Tenant {
                check_tenant_limit(conn, repository).await?;
            }
            subscriptions::create(conn, sealer, &subscription, manager).await?;
            self.find_written(conn, id).await
        })
        .await?;
        Ok(self.saved_view(made, secret, true).await)
    }

    /// Builds the response to a create or an edit. This must not fail, because the change is committed and the response
    /// may be the only one that shows the secret.
    async fn saved_view(&self, status: Status, secret: Option<Secret>, sets_actions: bool) -> SubscriptionView {
        let system = &self.service.system;
        let endpoint = system.endpoint(status.key, (&status.id, &status.repository), &status.definition);
        let warning = match endpoint.map(|endpoint| system.network().check_known(&endpoint)) {
            Some(Err(SendError::Failed(failure))) => {
                Some(format!("nothing will be delivered, because {}", self.visible(&failure).reason()))
            }
            _ => None,
        };
        let waiting: Result<_> = async { Ok(waiting::of_subscription(&mut self.conn().await?, &status).await?) }.await;
        let waiting = waiting.unwrap_or(Waiting::between(0, status.backlog));
        let view = self.view(status, waiting, secret);
        let patterns = view.rules.filter.actions.as_deref().filter(|_| sets_actions).unwrap_or_default();
        let unknown_actions = self.unknown_actions(&view.repository, patterns).await.unwrap_or_default();
        SubscriptionView { warning, unknown_actions, ..view }
    }

    /// Decrypts the subscription, applies `edit`, validates and saves it, and returns the new status. Call it inside
    /// [`Self::change`].
    pub(super) async fn rewrite<T>(
        &self,
        conn: &mut Conn,
        status: Status,
        edit: impl FnOnce(&mut Subscription) -> Result<T>,
    ) -> Result<(Status, T)> {
        refuse_file_subscription(&status)?;
        let sealer = self.sealer()?;
        let mut subscription = status.definition.open(Some(sealer), &status.id, &status.repository)?;
        let before = subscription.clone();
        let result = edit(&mut subscription)?;
        credentials::check_changes(&subscription.endpoint.access, &before.endpoint.access)?;
        if subscription.rules.format != before.rules.format {
            self.check_format(subscription.rules.format)?;
        }
        if subscription.retry_conditions() != before.retry_conditions() {
            if status.progress.failing_since.is_some() {
                self.charge(Cost::Send)?;
            }
            control::retry_now(conn, &[status.key]).await?;
        }
        // Encrypting the same settings anew would put everyone's open forms out of date.
        if subscription != before {
            subscriptions::update(conn, sealer, status.key, &subscription).await?;
        }
        Ok((self.find_written(conn, &status.id).await?, result))
    }

    pub async fn edit(&self, id: &SubscriptionId, fields: SubscriptionFields) -> Result<SubscriptionView> {
        self.require(Permission::Manage)?;
        let (manager, sets_actions) = (self.requested_manager(&fields)?, fields.actions.is_some());
        let is_handed_over = manager == Some(Manager::Tenant)
            && self.find(&mut self.conn().await?, id).await?.manager != Manager::Tenant;
        let (status, secret) = match is_handed_over {
            true => self.hand_over(id, fields).await?,
            false => {
                let edit = async |conn: &mut Conn, status: Status| {
                    if manager == Some(Manager::Operator) && status.manager == Manager::Tenant {
                        subscriptions::set_manager(conn, status.key, Manager::Operator).await?;
                    }
                    let (by, manager) = (manager.unwrap_or(self.caller.manager()), manager.unwrap_or(status.manager));
                    self.rewrite(conn, status, |subscription| Ok(subscription.edit(fields, by, manager)?)).await
                };
                self.change(id, Cost::Change, edit).await?
            }
        };
        Ok(self.saved_view(status, secret, sets_actions).await)
    }

    pub async fn rotate(&self, id: &SubscriptionId, fields: RotationFields) -> Result<NewSecret> {
        let rotate = async |conn: &mut Conn, status| {
            self.rewrite(conn, status, |subscription| Ok(subscription.rotate(fields, clock::now())?)).await
        };
        let (_, secret) = self.change(id, Cost::Change, rotate).await?;
        Ok(NewSecret { secret: secret.expose().to_owned() })
    }

    pub async fn delete(&self, id: &SubscriptionId) -> Result<()> {
        let delete = async |conn: &mut _, status: Status| {
            if !status.detached {
                refuse_file_subscription(&status)?;
            }
            subscriptions::delete(conn, &[status.key]).await?;
            Ok(status.key)
        };
        let key = self.change(id, Cost::Change, delete).await?;
        Ok(retention::erase_attempts(&mut self.conn().await?, key).await?)
    }
}
