//! Portal links for customers, and a repository's settings: the addresses to notify and the return URL.

use super::error::{Error, Result};
use super::session::Session;
use super::sign_ins::{LINK_LIFETIME, SESSION_LIFETIME};
use super::state::TOKEN_CACHE_TIME;
use super::tokens::LinkOptions;
use super::types::{PortalFields, PortalLink, RepositoryFields, RepositorySettingsView};
use crate::clock;
use crate::model::input::Invalid;
use crate::model::names::Repository;
use crate::model::notice::MailAddress;
use crate::model::time::Period;
use crate::model::token::{Permission, Role, TokenFields};
use crate::store::access::tokens::{self, TokenOptions};
use crate::store::feed::repositories::{self, RepositorySettings};

const MAX_PORTAL_LIFETIME: Period = Period::seconds(7 * 24 * 3600);
const MAX_ADDRESSES: usize = 20;

fn unique_addresses(given: Vec<MailAddress>) -> Result<Vec<MailAddress>, Invalid> {
    if given.len() > MAX_ADDRESSES {
        return Err(Invalid::new("notify", format_args!("must list at most {MAX_ADDRESSES} addresses")));
    }
    let mut seen = std::collections::HashSet::new();
    let mut unique = Vec::new();
    for address in given {
        if seen.insert(address.as_str().to_lowercase()) {
            unique.push(address);
        }
    }
    Ok(unique)
}

impl Session {
    /// Creates a link that signs a customer in to the portal. `origin` is the scheme and host of the link.
    pub async fn open_portal(&self, repository: Repository, fields: PortalFields, origin: &str) -> Result<PortalLink> {
        self.require(Permission::Administer)?;
        let PortalFields { return_url, expires_in } = fields;
        if expires_in > Some(MAX_PORTAL_LIFETIME) {
            return Err(Invalid::new("expiresIn", format_args!("must be at most {MAX_PORTAL_LIFETIME}")).into());
        }
        let name = repository.to_string();
        let (holder, expires_in) =
            TokenFields { name, role: Role::Manage, repository: Some(repository), expires_in }.check()?;
        let link_lifetime = expires_in.map_or(LINK_LIFETIME, |period| period.0);
        let token_lifetime = expires_in.map_or(LINK_LIFETIME + SESSION_LIFETIME, |period| period.0);
        let options = TokenOptions { expires_at: Some(clock::now() + token_lifetime), issued_by: Some(self.token) };
        let link = LinkOptions { origin, lifetime: link_lifetime, return_url };
        Ok(PortalLink { url: self.issue(&holder, options, link).await?.sign_in_url })
    }

    /// Ends every link and sign-in that [`Self::open_portal`] made for this repository.
    pub async fn close_portal(&self, repository: &Repository) -> Result<()> {
        self.require(Permission::Administer)?;
        tokens::close_portal(&mut self.conn().await?, repository).await?;
        tokio::time::sleep(TOKEN_CACHE_TIME).await;
        Ok(())
    }

    fn settings_view(&self, name: Repository, settings: RepositorySettings) -> RepositorySettingsView {
        let RepositorySettings { notify, return_url } = settings;
        let portal = &self.service.system.settings.portal;
        RepositorySettingsView { name, notify, return_url, sends_mail: portal.mail.is_some() }
    }

    pub async fn repository_settings(&self, repository: Repository) -> Result<RepositorySettingsView> {
        self.require(Permission::Administer)?;
        let settings = repositories::settings(&mut self.conn().await?, &repository).await?;
        Ok(self.settings_view(repository, settings))
    }

    pub async fn set_repository(
        &self,
        repository: Repository,
        fields: RepositoryFields,
    ) -> Result<RepositorySettingsView> {
        self.require(Permission::Administer)?;
        let notify = fields.notify.map(|given| unique_addresses(given.unwrap_or_default())).transpose()?;
        let change = async |conn: &mut _| {
            let old = repositories::lock_settings(conn, &repository).await?;
            let new = RepositorySettings {
                notify: notify.unwrap_or(old.notify),
                return_url: fields.return_url.unwrap_or(old.return_url),
            };
            repositories::save_settings(conn, &repository, &new).await?;
            Ok::<_, Error>(new)
        };
        let settings = self.conn().await?.transaction(change).await?;
        Ok(self.settings_view(repository, settings))
    }
}
