//! An open connection, with the future that drives its I/O and a handle that cancels its running statement.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll};

use diesel_async::AsyncPgConnection;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout;
use tokio_postgres::CancelToken;

use super::hosts::ServerAddress;
use super::stream::{self, Encryption, Negotiated};
use super::target::Target;

pub struct Connection {
    pub diesel: AsyncPgConnection,
    /// Whether the connection goes through a pooler, in which case no session state may outlive a transaction.
    pub pooled: bool,
    pub socket: IoDriver,
    pub canceller: Canceller,
}

/// The tokio-postgres future that reads and writes the socket, or `None` once the socket has closed.
///
/// The task that runs a statement polls this future too. As a separate task it would queue behind every actor that is
/// ready to run, and the database would sit idle meanwhile.
pub struct IoDriver(Option<BoxFuture<'static, ()>>);

impl IoDriver {
    pub(super) fn new(traffic: impl Future + Send + 'static) -> Self {
        Self(Some(traffic.map(drop).boxed()))
    }

    /// Awaits `work` while driving the connection's I/O.
    pub async fn drive<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|cx| {
            if let Poll::Ready(result) = work.as_mut().poll(cx) {
                return Poll::Ready(result);
            }
            self.poll(cx);
            work.as_mut().poll(cx)
        })
        .await
    }

    pub async fn is_open(&mut self) -> bool {
        poll_fn(|cx| {
            self.poll(cx);
            Poll::Ready(self.0.is_some())
        })
        .await
    }

    fn poll(&mut self, cx: &mut task::Context) {
        let Some(traffic) = &mut self.0 else { return };
        if traffic.as_mut().poll(cx).is_ready() {
            self.0 = None;
        }
    }
}

/// Cancels the statement that one connection is running. It may outlive that connection.
#[derive(Clone)]
pub struct Canceller {
    pub(super) token: CancelToken,
    pub(super) target: Arc<Target>,
    pub(super) host_name: Option<String>,
    pub(super) address: ServerAddress,
    pub(super) encryption: Encryption,
}

impl Canceller {
    /// Sends the request to the connection's own address, over TLS if the connection has it, and gives
    /// up after `connect_timeout`. The protocol does not say whether a statement was cancelled.
    pub async fn cancel(&self) {
        let request = async {
            let stream = stream::open(&self.target, self.host_name.as_deref(), &self.address, self.encryption).await?;
            anyhow::Ok(self.token.cancel_query_raw(stream, Negotiated).await?)
        };
        _ = timeout(self.target.timeout, request).await;
    }
}
