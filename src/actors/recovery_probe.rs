//! Finds out when publishing works again after a sequencer step has failed.
//!
//! The worker reports itself unhealthy until the failed work succeeds, but a load balancer sends an unhealthy worker no
//! more publishes. So the failed step is repeated as a dry run, in a transaction that is rolled back.

use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::health::{Problem, ProblemMark};
use super::messages::Publish;
use super::system::System;
use crate::clock;
use crate::model::event::{Draft, Event};
use crate::model::names::Repository;
use crate::store::feed::sequencing::{self, PublishRequest, Watermark};
use crate::store::{self, StoreError};

const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// A small event may still fit on a full disk, so another successful publish does not prove recovery at once. After
/// this long it does: only the failed events were at fault.
const DISTRUST_PERIOD: Duration = Duration::from_secs(60);

type FailedPublish = (Repository, Vec<Draft>);

#[derive(Default)]
pub(super) struct RecoveryProbe {
    mark: Option<ProblemMark>,
    /// The events that the database last rejected, and when.
    refused: Option<(Rc<[FailedPublish]>, Instant)>,
    probed_at: Option<Instant>,
}

impl RecoveryProbe {
    pub fn step_failed(&mut self, system: &System, began: Instant, error: &StoreError, publishes: &[Publish]) {
        system.health.mark(&mut self.mark, Problem::Publishing, began, error);
        if publishes.is_empty() {
            return;
        }
        let requests = match error {
            StoreError::Unavailable(_) => {
                publishes.iter().map(|it| (it.repository.clone(), it.drafts.clone())).collect()
            }
            // These events would be rejected every time, so the dry run uses a plain event to test whether any is
            // accepted.
            _ => {
                let plain =
                    Draft { content: Event::test(clock::now()).content, idempotency_key: None, list_length: None };
                Rc::from([(Repository::reserved(), vec![plain])])
            }
        };
        self.refused = Some((requests, began));
    }

    /// Returns a dry run if one is due. Its result must be passed to [`Self::ended`].
    pub fn step_succeeded(
        &mut self,
        system: &Arc<System>,
        watermark: &Watermark,
        published_any: bool,
    ) -> Option<impl Future<Output = store::Result<()>> + use<>> {
        if published_any && self.refused.as_ref().is_some_and(|(_, at)| at.elapsed() > DISTRUST_PERIOD) {
            self.refused = None;
        }
        let Some((requests, _)) = self.refused.clone() else {
            self.mark = None;
            return None;
        };
        if self.probed_at.is_some_and(|at| at.elapsed() < PROBE_INTERVAL) {
            return None;
        }
        let system = system.clone();
        let server_start = system.continuity()?.server_start;
        let watermark = watermark.clone();
        Some(async move {
            let requests =
                Vec::from_iter(requests.iter().map(|(repository, drafts)| PublishRequest { repository, drafts }));
            let step = async |conn: &mut _| sequencing::step(conn, &server_start, &watermark, &requests).await;
            let stepped = system.pools.sequencer.get().await?.dry_run(step).await?;
            stepped.map(drop).ok_or_else(StoreError::restarted)
        })
    }

    pub fn ended(&mut self, system: &System, result: store::Result<()>) {
        match result {
            Ok(()) => *self = Self::default(),
            Err(error) => {
                system.health.mark(&mut self.mark, Problem::Publishing, Instant::now(), error);
                self.probed_at = Some(Instant::now());
            }
        }
    }
}
