//! The catalogue of actions, and which actions a feed is known to have.

use std::collections::BTreeMap;

use super::error::{Code, Error, Result};
use super::session::Session;
use super::types::{ActionPage, ActionView, List, PageSize};
use crate::clock;
use crate::model::catalogue::{ActionFields, CatalogueEntry, MAX_ACTIONS};
use crate::model::event::{Content, Event};
use crate::model::filter::ActionPattern;
use crate::model::names::{Action, Repository, Sequence};
use crate::model::notice::NoticeAction;
use crate::model::subscription::Format;
use crate::model::token::Permission;
use crate::outbound::format;
use crate::store::feed::{catalogue, read};

/// Maps each action to its description, which is empty if the action is not in the catalogue.
pub type KnownActions = BTreeMap<Action, String>;

impl Session {
    pub async fn actions(&self, ActionPage { after, limit }: ActionPage) -> Result<List<ActionView>> {
        self.require(Permission::Read)?;
        let conn = &mut self.conn().await?;
        let limit = PageSize::or_default(limit);
        let (entries, has_more) = catalogue::page(conn, after.as_ref(), limit, self.page_bytes()).await?;
        let next = entries.last().filter(|_| has_more).map(|last| last.name.to_string());
        Ok(List { items: entries.into_iter().map(ActionView::from).collect(), next })
    }

    pub async fn action(&self, name: &Action) -> Result<CatalogueEntry> {
        self.require(Permission::Read)?;
        catalogue::find(&mut self.conn().await?, name).await?.ok_or_else(Error::no_such_action)
    }

    /// Renders the request body that a receiver would get for the action's example. Returns `None` if it has no
    /// example.
    pub fn example_body(&self, entry: &CatalogueEntry, format: Format) -> Option<String> {
        let content = Content { data: Some(entry.example.clone()?), ..Content::of(entry.name.clone()) };
        let event = Event { sequence: Sequence(128), content: content.into(), ..Event::test(clock::now()) };
        let repository = self.caller.repository.clone().or("example".parse().ok())?;
        Some(format::body_of(&repository, format, &event))
    }

    pub async fn put_action(&self, name: Action, fields: ActionFields) -> Result<ActionView> {
        self.require(Permission::Administer)?;
        let entry = fields.check(name)?;
        let had_room = self.conn().await?.transaction(async |conn| catalogue::put(conn, &entry).await).await?;
        if !had_room {
            let message = format_args!("the catalogue is at the limit of {MAX_ACTIONS} actions; remove one first");
            return Err(Error::new(Code::Conflict, message));
        }
        Ok(entry.into())
    }

    pub async fn remove_action(&self, name: &Action) -> Result<()> {
        self.require(Permission::Administer)?;
        let was_there = catalogue::remove(&mut self.conn().await?, name).await?;
        if was_there { Ok(()) } else { Err(Error::no_such_action()) }
    }

    /// Returns the catalogue's actions, plus those of the repository's recent events.
    pub async fn known_actions(&self, repository: Option<&Repository>) -> Result<KnownActions> {
        self.require(Permission::Read)?;
        let undescribed = |action| (action, String::new());
        if repository.is_some_and(Repository::is_reserved) {
            return Ok(NoticeAction::ALL.iter().filter_map(|it| it.as_str().parse().ok()).map(undescribed).collect());
        }
        let conn = &mut self.conn().await?;
        let mut known = KnownActions::new();
        if let Some(repository) = repository.filter(|repository| self.caller.sees(repository)) {
            known.extend(read::recent_actions(conn, repository).await?.into_iter().map(undescribed));
        }
        known.extend(catalogue::descriptions(conn).await?);
        Ok(known)
    }

    /// Returns the patterns that match no known action, which may be typos. Returns none while no action is known at
    /// all.
    pub async fn unknown_actions(
        &self,
        repository: &Repository,
        patterns: &[ActionPattern],
    ) -> Result<Vec<ActionPattern>> {
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        let known = self.known_actions(Some(repository)).await?;
        if known.is_empty() {
            return Ok(Vec::new());
        }
        let is_unknown = |pattern: &&ActionPattern| known.keys().all(|action| !pattern.matches(action.as_str()));
        Ok(patterns.iter().filter(is_unknown).cloned().collect())
    }
}
