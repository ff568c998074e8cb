//! Connects to whichever of several addresses answers first.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::SendError;
use crate::model::failure::{DnsFailure, IoStep};

/// How long a connection attempt may take before the next address is tried in parallel, as in RFC 8305.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

pub async fn connect(addresses: &[IpAddr], port: u16, deadline: Instant) -> Result<TcpStream, SendError> {
    let open = |address: &IpAddr| {
        let address = SocketAddr::new(address.to_canonical(), port);
        async move {
            let failed = |error| SendError::from_socket(&error, IoStep::Connect);
            let stream = TcpStream::connect(address).await.map_err(failed)?;
            stream.set_nodelay(true).map_err(failed)?;
            Ok(stream)
        }
    };
    first_to_succeed(addresses, deadline, open).await
}

/// Returns the first connection that `open` makes to any of `targets`. If all fail, an error of the worker or the proxy
/// takes precedence over a receiver's failure, and among receivers' failures the first is returned.
pub async fn first_to_succeed<'a, T, F: Future<Output = Result<TcpStream, SendError>>>(
    targets: &'a [T],
    deadline: Instant,
    open: impl Fn(&'a T) -> F,
) -> Result<TcpStream, SendError> {
    // With many targets the delay shrinks, so that all of them start within half of the remaining time.
    let time_per_target = deadline.duration_since(Instant::now()).div_f64(2.0 * targets.len().max(1) as f64);
    let mut untried = targets.iter();
    let mut trying = FuturesUnordered::new();
    let mut reported = None;
    loop {
        if let Some(target) = untried.next() {
            trying.push(open(target));
        }
        tokio::select! {
            ended = trying.next() => match ended {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(failure @ SendError::Failed(_))) => reported = reported.or(Some(failure)),
                Some(Err(our_error)) => reported = Some(our_error),
                None => return Err(reported.unwrap_or_else(|| SendError::failed(DnsFailure::NoAddress))),
            },
            () = tokio::time::sleep(ATTEMPT_DELAY.min(time_per_target)), if untried.len() > 0 => {}
        }
    }
}
