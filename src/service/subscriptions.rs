//! Creating, reading, editing and deleting subscriptions.

use std::collections::HashMap;

use super::credentials;
use super::error::{Code, Error, Result};
use super::feeds::await_sequencer;
use super::session::Session;
use super::shares::Cost;
use super::tenants::check_tenant_limit;
use super::types::{List, NewSecret, PageSize, SubscriptionQuery, SubscriptionView, Summary, SummaryQuery};
use crate::clock;
use crate::model::input::Invalid;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::progress::State;
use crate::model::reader::Terms;
use crate::model::secret::Secret;
use crate::model::subscription::{Access, Manager, RotationFields, Subscription, SubscriptionFields};
use crate::model::time::Period;
use crate::model::token::Permission;
use crate::model::waiting::Waiting;
use crate::outbound::SendError;
use crate::store::access::seal::{HOW_TO_MAKE_A_KEY, Sealer};
use crate::store::delivery::status::{self, Scope, Status};
use crate::store::delivery::{attempts, control, subscriptions, waiting};
use crate::store::feed::retention;
use crate::store::{self, Conn};

/// How many of its latest attempts the overview shows for each subscription.
const RECENT_OUTCOMES: usize = 24;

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

    pub async fn subscription(&self, id: &SubscriptionId) -> Result<SubscriptionView> {
        let conn = &mut self.conn().await?;
        let status = self.find(conn, id).await?;
        let waiting = waiting::of_subscription(conn, &status).await?;
        Ok(self.view(status, waiting, None))
    }

    pub async fn subscriptions(&self, query: SubscriptionQuery) -> Result<List<SubscriptionView>> {
        let SubscriptionQuery { repository, state, after, limit } = query;
        let limit = PageSize::or_default(limit);
        let scope = self.scope_within(repository)?;
        let conn = &mut self.conn().await?;
        let found = status::list(conn, &scope, state, after.as_ref(), limit + 1).await?;
        Ok(List::page(self.views(conn, found).await?, limit, |view| view.id.to_string()))
    }

    fn scope_within(&self, repository: Option<Repository>) -> Result<Scope> {
        match &repository {
            Some(named) => self.require_in(Permission::Read, named)?,
            None => self.require(Permission::Read)?,
        }
        Ok(Scope { repository: repository.or(self.caller.repository.clone()), ..self.scope() })
    }

    pub async fn summary(&self, SummaryQuery { repository }: SummaryQuery) -> Result<Summary> {
        const MAX_LISTED: usize = 50;
        const MAX_LAG: Period = Period::seconds(60);
        let scope = self.scope_within(repository)?;
        let conn = &mut self.conn().await?;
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
        let scope = self.scope();
        let conn = &mut self.conn().await?;
        let found = status::find_page(conn, &scope, text, state, ("", skip), limit).await?;
        let keys = Vec::from_iter(found.iter().map(|status| status.key));
        let mut outcomes = attempts::recent_outcomes(conn, &keys, RECENT_OUTCOMES).await?;
        let outcomes = keys.iter().map(|key| outcomes.remove(key).unwrap_or_default());
        let rows = self.views(conn, found).await?.into_iter().zip(outcomes);
        Ok(Overview { rows: rows.collect(), counts: status::count(conn, &scope, text).await? })
    }

    pub async fn create(&self, mut fields: SubscriptionFields) -> Result<SubscriptionView> {
        self.charge(Cost::Change)?;
        let system = &self.service.system;
        let manager = self.requested_manager(&fields)?.unwrap_or(self.caller.manager());
        if self.caller.is_tenant() && fields.id.is_some() {
            return Err(Invalid::new("id", "is generated for a manage token; leave it out").into());
        }
        fields.format = fields.format.or(self.allowed_formats().and_then(|allowed| allowed.first().copied()));
        if let Some(format) = fields.format {
            self.check_format(format)?;
        }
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
        let requested = self.requested_manager(&fields)?;
        let sets_actions = fields.actions.is_some();
        let is_handed_over = requested == Some(Manager::Tenant)
            && self.find(&mut self.conn().await?, id).await?.manager != Manager::Tenant;
        let (status, secret) = if is_handed_over {
            self.hand_over(id, fields).await?
        } else {
            let edit = async |conn: &mut Conn, status: Status| {
                if requested == Some(Manager::Operator) && status.manager == Manager::Tenant {
                    subscriptions::set_manager(conn, status.key, Manager::Operator).await?;
                }
                let by = requested.unwrap_or(self.caller.manager());
                let manager = requested.unwrap_or(status.manager);
                self.rewrite(conn, status, |subscription| Ok(subscription.edit(fields, by, manager)?)).await
            };
            self.change(id, Cost::Change, edit).await?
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
