//! Containers for a DeliveryActor's running futures.
//!
//! An actix context polls every spawned future at each wake-up, which would be slow with hundreds of attempts. A
//! [`FutureSet`] polls only the futures that were woken.

use std::task::{Context, Poll};

use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

/// Holds at most one future.
pub struct FutureSlot<T>(Option<LocalBoxFuture<'static, T>>);

impl<T> FutureSlot<T> {
    pub fn new() -> Self {
        Self(None)
    }

    /// Stores `work`, and cancels any earlier future.
    pub fn replace(&mut self, work: impl Future<Output = T> + 'static) {
        self.0 = Some(work.boxed_local());
    }

    pub fn poll_ended(&mut self, task: &mut Context<'_>) -> Option<T> {
        let Poll::Ready(result) = self.0.as_mut()?.poll_unpin(task) else { return None };
        self.0 = None;
        Some(result)
    }
}

pub struct FutureSet<T> {
    /// With the `feed` order there is usually only one future, which is kept here to avoid the overhead of
    /// `FuturesUnordered`.
    first: FutureSlot<T>,
    others: Option<Box<FuturesUnordered<LocalBoxFuture<'static, T>>>>,
}

impl<T> FutureSet<T> {
    pub fn new() -> Self {
        Self { first: FutureSlot::new(), others: None }
    }

    pub fn push(&mut self, work: impl Future<Output = T> + 'static) {
        if self.first.0.is_none() && self.others.as_ref().is_none_or(|others| others.is_empty()) {
            self.first.replace(work);
        } else {
            self.others.get_or_insert_default().push(work.boxed_local());
        }
    }

    pub fn poll_ended(&mut self, task: &mut Context<'_>) -> Option<T> {
        if let Some(others) = self.others.as_mut().filter(|others| !others.is_empty())
            && let Poll::Ready(result) = others.poll_next_unpin(task)
        {
            return result;
        }
        self.first.poll_ended(task)
    }

    pub fn shrink(&mut self) {
        if self.others.as_ref().is_some_and(|others| others.is_empty()) {
            self.others = None;
        }
    }
}
