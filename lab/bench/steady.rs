//! Publishes 50 single events a second, whether or not the earlier calls have been answered.
//! It has a thread of its own, so that the lab's other work does not add to the times.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio::time::{interval, timeout};

use super::testbed::{EVENT_BYTES, REPOSITORY, event};
use crate::common::api::Api;

const SPACING: Duration = Duration::from_millis(20);
/// The timeout of a call, in milliseconds. A call that failed counts as having taken this long.
pub const FAILED_MS: f64 = 5000.0;

#[derive(Clone, Copy)]
pub enum Connections {
    Reused,
    NewForEachCall,
}

pub struct SteadyPublisher {
    stop: oneshot::Sender<()>,
    calls: JoinHandle<anyhow::Result<Vec<Option<f64>>>>,
}

impl SteadyPublisher {
    pub fn start(address: SocketAddr, token: &str, connections: Connections) -> Self {
        let ((stop, stopped), token) = (oneshot::channel(), token.to_owned());
        let work = move || actix_rt::System::new().block_on(publish(address, &token, connections, stopped));
        Self { stop, calls: spawn_blocking(work) }
    }

    /// Waits for the calls in flight. Returns the milliseconds of each call, or `None` if it was refused or timed out.
    pub async fn finish(self) -> anyhow::Result<Vec<Option<f64>>> {
        drop(self.stop);
        self.calls.await?
    }
}

async fn publish(
    address: SocketAddr,
    token: &str,
    connections: Connections,
    mut stopped: oneshot::Receiver<()>,
) -> anyhow::Result<Vec<Option<f64>>> {
    let (shared, mut ticks, mut calls) = (Api::new(address, token), interval(SPACING), Vec::new());
    loop {
        ticks.tick().await;
        calls.push(actix_rt::spawn(time_call(match connections {
            Connections::Reused => shared.clone(),
            Connections::NewForEachCall => Api::new(address, token),
        })));
        if stopped.try_recv() != Err(TryRecvError::Empty) {
            return Ok(try_join_all(calls).await?);
        }
    }
}

async fn time_call(api: Api) -> Option<f64> {
    let (began, limit) = (Instant::now(), Duration::from_secs_f64(FAILED_MS / 1000.0));
    timeout(limit, api.publish(REPOSITORY, event(EVENT_BYTES))).await.ok()?.ok()?;
    Some(began.elapsed().as_secs_f64() * 1000.0)
}
