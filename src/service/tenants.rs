//! Whether a subscription belongs to the operator or to its repository's tenants, and the limits on tenants.

use super::error::{Code, Error, Result};
use super::session::Session;
use super::shares::Cost;
use crate::model::input::Invalid;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::reader::Terms;
use crate::model::secret::Secret;
use crate::model::subscription::{Format, Manager, SubscriptionFields};
use crate::store::Conn;
use crate::store::delivery::status::Status;
use crate::store::delivery::{attempts, control, subscriptions};

const MAX_TENANT_SUBSCRIPTIONS: u32 = 20;

/// Checks that the repository's tenants may have one more subscription. Call it inside [`crate::store::manage`], so
/// that concurrent calls cannot pass the limit together.
pub(super) async fn check_tenant_limit(conn: &mut Conn, repository: &Repository) -> Result<()> {
    if repository.is_reserved() {
        return Err(Invalid::new("tenant", "cannot be true on the repository hookrail, which has no tenants").into());
    }
    if subscriptions::count_of_tenants(conn, repository).await? >= MAX_TENANT_SUBSCRIPTIONS {
        return Err(Error::worded(Code::Conflict, |Terms { repository, subscriptions, .. }| {
            format!("this {repository} is at the limit of {MAX_TENANT_SUBSCRIPTIONS} {subscriptions}; delete one first")
        }));
    }
    Ok(())
}

impl Session {
    /// Returns the manager that `fields` asks for, if any. A tenant may not give a subscription to the operator.
    pub(super) fn requested_manager(&self, fields: &SubscriptionFields) -> Result<Option<Manager>> {
        match fields.tenant {
            Some(false) if self.caller.is_tenant() => {
                Err(Error::new(Code::Forbidden, "only an admin may set tenant to false"))
            }
            asked => Ok(asked.map(|is_tenants| if is_tenants { Manager::Tenant } else { Manager::Operator })),
        }
    }

    /// The formats that a tenant may choose, if they are limited.
    pub(super) fn allowed_formats(&self) -> Option<&[Format]> {
        self.service.system.settings.portal.tenant_formats.as_deref().filter(|_| self.caller.is_tenant())
    }

    pub(super) fn check_format(&self, format: Format) -> Result<(), Invalid> {
        match self.allowed_formats().filter(|allowed| !allowed.contains(&format)) {
            Some(allowed) => {
                let allowed = Vec::from_iter(allowed.iter().map(|format| format.as_str())).join(", ");
                Err(Invalid::new("format", format_args!("must be one of {allowed}")))
            }
            None => Ok(()),
        }
    }

    /// Transfers an operator's subscription to the tenants. They see it only after the last step, when the operator's
    /// credentials are replaced and the stored response bodies are deleted. If the call is interrupted, the
    /// subscription stays the operator's, and repeating the call completes the transfer.
    pub(super) async fn hand_over(
        &self,
        id: &SubscriptionId,
        fields: SubscriptionFields,
    ) -> Result<(Status, Option<Secret>)> {
        let (edited, secret) = self
            .change(id, Cost::Change, async |conn, status| {
                check_tenant_limit(conn, &status.repository).await?;
                control::discard_token_responses(conn, status.key).await?;
                self.rewrite(conn, status, |subscription| Ok(subscription.hand_over(fields)?)).await
            })
            .await?;
        attempts::drop_response_bodies(&mut self.conn().await?, edited.key).await?;
        let interrupted =
            || Error::new(Code::Conflict, "the subscription was changed while it was handed over; try again");
        let finish = async |conn: &mut Conn, status: Status| {
            if status.key != edited.key || status.definition != edited.definition {
                return Err(interrupted());
            }
            check_tenant_limit(conn, &status.repository).await?;
            subscriptions::set_manager(conn, status.key, Manager::Tenant).await?;
            self.find_written(conn, id).await
        };
        match self.change(id, Cost::Change, finish).await {
            Ok(status) => Ok((status, secret)),
            // That error says that nothing was done, but the edit is saved.
            Err(error) if error.is_out_of_date() => Err(interrupted()),
            Err(error) => Err(error),
        }
    }
}
