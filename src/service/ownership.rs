//! Whose a subscription is: the operator's, or its repository's tenants'.

use super::{Code, Cost, Error, Result, Session};
use crate::model::input::Invalid;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::secret::Secret;
use crate::model::subscription::{Format, Maker, SubscriptionFields};
use crate::store::status::Status;
use crate::store::{Conn, attempts, subscriptions};

const MAX_OF_TENANT: u32 = 20;

/// Runs within [`crate::store::manage`].
pub(super) async fn check_room_for_tenant(conn: &mut Conn, repository: &Repository) -> Result<()> {
    if repository.is_reserved() {
        return Err(Invalid::new("tenant", "cannot be true on the repository hookrail, which has no tenants").into());
    }
    if subscriptions::made_by_tenants(conn, repository).await? >= MAX_OF_TENANT {
        let message = format_args!("this repository is at the limit of {MAX_OF_TENANT} subscriptions");
        return Err(Error::new(Code::Conflict, message));
    }
    Ok(())
}

impl Session {
    /// The owner that `fields` asks for, if the caller may.
    pub(super) fn asked_owner(&self, fields: &SubscriptionFields) -> Result<Option<Maker>> {
        match fields.tenant {
            Some(false) if self.caller.is_tenant() => {
                Err(Error::new(Code::Forbidden, "only an admin may set tenant to false"))
            }
            asked => Ok(asked.map(|is_tenants| if is_tenants { Maker::Tenant } else { Maker::Operator })),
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

    /// The tenants see it only in the last step, when the old credentials are out of use and their answers are gone.
    /// Cut short, it is still the operator's, and the same call finishes it.
    pub(super) async fn hand_over(
        &self,
        id: &SubscriptionId,
        fields: SubscriptionFields,
    ) -> Result<(Status, Option<Secret>)> {
        let (edited, secret) = self
            .change(id, Cost::Change, async |conn, status| {
                check_room_for_tenant(conn, &status.repository).await?;
                self.rewrite(conn, status, |subscription| Ok(subscription.hand_over(fields)?)).await
            })
            .await?;
        attempts::drop_answers(&mut self.conn().await?, edited.key).await?;
        let finish = async |conn: &mut Conn, status: Status| {
            if status.key != edited.key || status.definition != edited.definition {
                return Err(Error::new(
                    Code::Conflict,
                    "the subscription was changed while it was handed over; try again",
                ));
            }
            check_room_for_tenant(conn, &status.repository).await?;
            subscriptions::set_owner(conn, status.key, Maker::Tenant).await?;
            self.find(conn, id).await
        };
        Ok((self.change(id, Cost::Change, finish).await?, secret))
    }
}
