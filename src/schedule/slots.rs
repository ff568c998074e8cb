//! The requests that hold a slot, from when they begin until their outcome is saved, and what has happened meanwhile.

use std::sync::Arc;

use foldhash::HashMap;

use super::step::{InFlight, SendReason};
use crate::model::names::Sequence;

/// Identifies a request among those of one schedule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RequestId(u64);

/// What has happened since a request began that changes the meaning of its outcome.
#[derive(Clone, Copy, Default)]
pub struct Meanwhile {
    /// The schedule has started over from the stored state, so the request no longer has a lane.
    pub is_outdated: bool,
    /// All waits for a retry were ended, so the cause of a failure may have been fixed since.
    pub were_waits_ended: bool,
    /// One of its events was erased, and the request was cancelled.
    pub is_cancelled: bool,
    /// Its response body must not be stored, as after a hand-over to tenants.
    pub must_discard_response: bool,
}

struct Request {
    sequences: Arc<[Sequence]>,
    meanwhile: Meanwhile,
}

#[derive(Default)]
pub struct Slots {
    requests: HashMap<RequestId, Request>,
    last_id: RequestId,
    /// How many of the requests retry a stuck lane.
    retries: u32,
    /// How many are [`Meanwhile::is_outdated`].
    outdated: u32,
    /// How many belong to a serial replay.
    exclusive: u32,
}

impl Slots {
    pub fn in_flight(&self) -> u32 {
        self.requests.len() as u32
    }

    pub fn retries(&self) -> u32 {
        self.retries
    }

    #[cfg(test)]
    pub fn exclusive(&self) -> u32 {
        self.exclusive
    }

    /// Whether a request is in flight that must end before any other begins.
    pub fn is_blocked(&self) -> bool {
        self.outdated > 0 || self.exclusive > 0
    }

    /// Returns the events of all requests.
    pub fn sequences(&self) -> impl Iterator<Item = Sequence> {
        self.requests.values().flat_map(|request| request.sequences.iter().copied())
    }

    pub fn new_id(&mut self) -> RequestId {
        self.last_id.0 += 1;
        self.last_id
    }

    pub fn take(&mut self, flight: &InFlight) {
        self.retries += u32::from(flight.reason == SendReason::Retry);
        self.exclusive += u32::from(flight.is_exclusive);
        let request = Request { sequences: flight.sequences.clone(), meanwhile: Meanwhile::default() };
        self.requests.insert(flight.id, request);
    }

    pub fn release(&mut self, flight: &InFlight) -> Meanwhile {
        let meanwhile = self.requests.remove(&flight.id).map(|request| request.meanwhile).unwrap_or_default();
        self.retries -= u32::from(flight.reason == SendReason::Retry);
        self.exclusive -= u32::from(flight.is_exclusive);
        self.outdated -= u32::from(meanwhile.is_outdated);
        meanwhile
    }

    pub fn meanwhile(&self, flight: &InFlight) -> Meanwhile {
        self.requests.get(&flight.id).map(|request| request.meanwhile).unwrap_or_default()
    }

    pub fn note_waits_ended(&mut self) {
        for request in self.requests.values_mut() {
            request.meanwhile.were_waits_ended = true;
        }
    }

    pub fn discard_responses(&mut self) {
        for request in self.requests.values_mut() {
            request.meanwhile.must_discard_response = true;
        }
    }

    pub fn mark_outdated(&mut self) {
        for request in self.requests.values_mut() {
            request.meanwhile.is_outdated = true;
        }
        self.outdated = self.in_flight();
    }

    /// Cancels the requests that carry any of `erased`, which must be in ascending order. Their responses may repeat
    /// the content. Returns all cancelled requests, earlier ones too.
    pub fn cancel(&mut self, erased: &[Sequence]) -> Vec<RequestId> {
        let mut cancelled = Vec::new();
        for (id, Request { sequences, meanwhile }) in &mut self.requests {
            if sequences.iter().any(|sequence| erased.binary_search(sequence).is_ok()) {
                meanwhile.is_cancelled = true;
                meanwhile.must_discard_response = true;
            }
            if meanwhile.is_cancelled {
                cancelled.push(*id);
            }
        }
        cancelled
    }

    pub fn shrink(&mut self) {
        self.requests.shrink_to_fit();
    }
}
