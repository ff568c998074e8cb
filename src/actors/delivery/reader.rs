//! The part of its feed that a subscription has at hand: pages that follow on from its cursor.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::Assignment;
use crate::actors::Trouble;
use crate::actors::feed::{Found, Next, Page};
use crate::model::event::Event;
use crate::model::filter::Filter;
use crate::model::names::Sequence;

/// A request's 4 MiB, less the batch's own keys.
const MAX_BATCH_BYTES: usize = (4 << 20) - 128;

pub struct Reader {
    job: Rc<Assignment>,
    pages: VecDeque<Arc<Page>>,
    head: Sequence,
    /// The highest that the FeedActor has given since this was last taken.
    pub changed: i64,
    topped_up_at: Option<Sequence>,
}

impl Reader {
    pub fn new(job: &Rc<Assignment>) -> Self {
        Self { job: job.clone(), pages: VecDeque::new(), head: Sequence::ZERO, changed: 0, topped_up_at: None }
    }

    pub fn clear(&mut self) {
        self.pages.clear();
        self.topped_up_at = None;
    }

    /// Drops the pages that are of no use from this cursor, and says whether any is left.
    pub fn seek(&mut self, cursor: Sequence) -> bool {
        while self.pages.pop_front_if(|page| page.through <= cursor).is_some() {}
        if self.pages.front().is_none_or(|page| page.after > cursor) {
            self.clear();
        }
        !self.pages.is_empty()
    }

    pub fn end(&self, cursor: Sequence) -> Sequence {
        self.pages.back().map_or(cursor, |page| page.through)
    }

    /// Asks the FeedActor for the next page, and says whether there was one.
    pub async fn fetch(&mut self, cursor: Sequence, wait: bool) -> Result<bool, Trouble> {
        let next = Next { key: self.job.key, repository: self.job.repository.clone(), after: self.end(cursor), wait };
        let Some(Found { page, head, changed }) = self.job.depot.system.feed.ask(next).await? else { return Ok(false) };
        self.pages.push_back(page);
        (self.head, self.changed) = (head, changed.max(self.changed));
        Ok(true)
    }

    /// Fetches enough for a batch, of the events that are waiting already.
    pub async fn top_up(&mut self, cursor: Sequence, filter: &Filter, most: usize) -> Result<(), Trouble> {
        if self.topped_up_at.replace(cursor) == Some(cursor) {
            return Ok(());
        }
        let mut head = None;
        while head.is_none_or(|head| self.end(cursor) < head)
            && self.pages.iter().skip(1).map(|page| page.bytes).sum::<usize>() < MAX_BATCH_BYTES
            && self.pick(cursor, filter, most).len() < most
            && self.fetch(cursor, false).await?
        {
            head.get_or_insert(self.head);
        }
        Ok(())
    }

    /// The wanted events for the next request.
    pub fn pick(&self, cursor: Sequence, filter: &Filter, most: usize) -> Vec<&Event> {
        let (mut reached, mut bytes) = (cursor, 0);
        // Pages that were read for other subscriptions may overlap.
        let events = self.pages.iter().flat_map(|page| {
            let from = std::mem::replace(&mut reached, page.through);
            &page.events[page.events.partition_point(|event| event.sequence <= from)..]
        });
        events
            .filter(|event| filter.matches(&event.content.action, event.content.project.as_deref()))
            .take(most)
            .take_while(|event| {
                bytes += event.content.weight();
                bytes <= MAX_BATCH_BYTES
            })
            .collect()
    }
}
