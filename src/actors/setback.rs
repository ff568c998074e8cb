//! A step of the sequencer that failed. The worker is unwell until the same work succeeds, and a load
//! balancer sends an unwell worker no more of it. So the step is rehearsed, and rolled back.

use std::time::{Duration, Instant};

use super::System;
use super::health::{Mark, Problem};
use crate::clock;
use crate::model::event::{Draft, Event};
use crate::model::names::Repository;
use crate::store::StoreError;
use crate::store::sequencing::{self, Offer, Watermark};

const BETWEEN_REHEARSALS: Duration = Duration::from_secs(1);
/// A small event may still fit on a disk that is full. After this long, other publishes that succeed
/// show that only the failed events were to blame.
const DOUBT: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Setback {
    mark: Option<Mark>,
    /// The events that were last refused, and when.
    refused: Option<(Vec<(Repository, Vec<Draft>)>, Instant)>,
    rehearsed_at: Option<Instant>,
}

impl Setback {
    pub fn step_failed(&mut self, system: &System, began: Instant, error: &StoreError, offers: &[Offer]) {
        system.health.mark(&mut self.mark, Problem::Publishing, began, error);
        let requests = match error {
            _ if offers.is_empty() => return,
            StoreError::Unavailable(_) => {
                offers.iter().map(|offer| (offer.repository.clone(), offer.drafts.to_vec())).collect()
            }
            // These very events would be refused for ever. What matters is whether any event is taken.
            _ => {
                let plain = Draft { content: Event::test(clock::now()).content, idempotency_key: None };
                vec![(Repository::reserved(), vec![plain])]
            }
        };
        self.refused = Some((requests, began));
    }

    pub async fn step_succeeded(&mut self, system: &System, watermark: &Watermark, published_any: bool) {
        self.refused.take_if(|(_, at)| published_any && at.elapsed() > DOUBT);
        let Some((requests, _)) = &self.refused else { return self.mark = None };
        if self.rehearsed_at.is_some_and(|at| at.elapsed() < BETWEEN_REHEARSALS) {
            return;
        }
        let offers = Vec::from_iter(requests.iter().map(|(repository, drafts)| Offer { repository, drafts }));
        let step = async |conn: &mut _| sequencing::step(conn, watermark, &[], &offers).await;
        match async { system.pools.sequencer.get().await?.rehearse(step).await }.await {
            Ok(_) => *self = Self::default(),
            Err(error) => {
                system.health.mark(&mut self.mark, Problem::Publishing, Instant::now(), error);
                self.rehearsed_at = Some(Instant::now());
            }
        }
    }
}
