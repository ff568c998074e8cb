//! After a step of the sequencer has failed, the worker is unwell until the same work succeeds. But a load
//! balancer sends an unwell worker no more of it. So the step is rehearsed, and rolled back.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::{Mark, Problem};
use super::messages::Publish;
use super::system::System;
use crate::clock;
use crate::model::event::{Draft, Event};
use crate::model::names::Repository;
use crate::store::sequencing::{self, Offer, Watermark};
use crate::store::{self, StoreError};

const BETWEEN_REHEARSALS: Duration = Duration::from_secs(1);
/// A small event may still fit on a disk that is full. After this long, other publishes that succeed
/// show that only the failed events were to blame.
const DOUBT: Duration = Duration::from_secs(60);

type Request = (Repository, Vec<Draft>);

#[derive(Default)]
pub(super) struct Rehearsals {
    mark: Option<Mark>,
    /// The events that were last refused, and when.
    refused: Option<(Rc<[Request]>, Instant)>,
    rehearsed_at: Option<Instant>,
}

impl Rehearsals {
    pub fn step_failed(&mut self, system: &System, began: Instant, error: &StoreError, publishes: &[Publish]) {
        system.health.mark(&mut self.mark, Problem::Publishing, began, error);
        let requests = match error {
            _ if publishes.is_empty() => return,
            StoreError::Unavailable(_) => {
                publishes.iter().map(|it| (it.repository.clone(), it.drafts.clone())).collect()
            }
            // These very events would be refused for ever. What matters is whether any event is taken.
            _ => {
                let plain = Draft { content: Event::test(clock::now()).content, idempotency_key: None };
                Rc::from([(Repository::reserved(), vec![plain])])
            }
        };
        self.refused = Some((requests, began));
    }

    /// Returns a rehearsal if one is due. Its result goes to [`Self::ended`].
    pub fn step_succeeded(
        &mut self,
        system: &Arc<System>,
        watermark: &Watermark,
        published_any: bool,
    ) -> Option<impl Future<Output = store::Result<()>> + use<>> {
        self.refused.take_if(|(_, at)| published_any && at.elapsed() > DOUBT);
        let Some((requests, _)) = self.refused.clone() else {
            self.mark = None;
            return None;
        };
        if self.rehearsed_at.is_some_and(|at| at.elapsed() < BETWEEN_REHEARSALS) {
            return None;
        }
        let (system, watermark) = (system.clone(), watermark.clone());
        Some(async move {
            let offers = Vec::from_iter(requests.iter().map(|(repository, drafts)| Offer { repository, drafts }));
            let step = async |conn: &mut _| sequencing::step(conn, &watermark, &[], &offers).await;
            system.pools.sequencer.get().await?.rehearse(step).await.map(drop)
        })
    }

    pub fn ended(&mut self, system: &System, result: store::Result<()>) {
        match result {
            Ok(()) => *self = Self::default(),
            Err(error) => {
                system.health.mark(&mut self.mark, Problem::Publishing, Instant::now(), error);
                self.rehearsed_at = Some(Instant::now());
            }
        }
    }
}
