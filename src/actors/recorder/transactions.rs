//! The saves that have effects, such as parking an event or completing a command.
//!
//! Each must be on disk before it is confirmed, takes several statements, and may wait for a lock. So it has a
//! transaction of its own, on another connection than the groups, which it can then neither slow nor fail.

use std::collections::{HashMap, VecDeque};
use std::time::Instant;

use crate::actors::error::WorkerError;
use crate::actors::messages::{Load, SaveRequest, SaveResult};
use crate::actors::system::System;
use crate::store::SubscriptionKey;
use crate::store::delivery::saves::{self, KeyedSave};

pub struct Transactions {
    waiting: VecDeque<SaveRequest>,
    /// How many more may start. An actor polls all its work whenever it wakes, so thousands of saves that wait for a
    /// connection would slow the groups.
    may_start: usize,
    /// The subscriptions whose save is waiting or running, each with the loads that must see its result.
    unfinished: HashMap<SubscriptionKey, Vec<Load>>,
}

impl Transactions {
    pub fn new(at_once: usize) -> Self {
        Self { waiting: VecDeque::new(), may_start: at_once, unfinished: HashMap::new() }
    }

    pub fn add(&mut self, request: SaveRequest) {
        self.unfinished.entry(request.keyed.key).or_default();
        self.waiting.push_back(request);
    }

    /// Returns the next save to [`write`], if another may start.
    pub fn start_next(&mut self) -> Option<SaveRequest> {
        if self.may_start == 0 {
            return None;
        }
        let request = self.waiting.pop_front()?;
        self.may_start -= 1;
        Some(request)
    }

    /// Returns the loads that wait for this subscription's save, or `None` if it has no unfinished one.
    pub fn loads_behind(&mut self, key: SubscriptionKey) -> Option<&mut Vec<Load>> {
        self.unfinished.get_mut(&key)
    }

    /// Notes that a subscription's save has ended, and returns the loads that waited for it.
    pub fn end(&mut self, key: SubscriptionKey) -> Vec<Load> {
        self.may_start += 1;
        self.unfinished.remove(&key).unwrap_or_default()
    }
}

pub async fn write(system: &System, keyed: &KeyedSave) -> Result<SaveResult, WorkerError> {
    let mut conn = system.pools.shared.get().await?;
    let began = Instant::now();
    let sealer = system.sealer.as_ref();
    let is_saved = conn.transaction(async |conn| saves::save_with_effects(conn, sealer, keyed).await).await?;
    Ok(SaveResult { is_saved, transaction_time: Some(began.elapsed()) })
}
