//! Connects to whichever of several addresses answers first.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::SendError;
use crate::model::attempt::ErrorCode;

/// How long a connection attempt may take before the next address is tried in parallel, as in RFC 8305.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);

pub async fn connect(addresses: &[IpAddr], port: u16, deadline: Instant) -> Result<TcpStream, SendError> {
    let open = |address: &IpAddr| {
        let address = SocketAddr::new(address.to_canonical(), port);
        async move {
            let stream = TcpStream::connect(address).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
            stream.map_err(|error| SendError::from_io(&error, ErrorCode::Network, "cannot connect"))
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
    let share = deadline.duration_since(Instant::now()).div_f64(2.0 * targets.len().max(1) as f64);
    let (mut untried, mut trying, mut reported) = (targets.iter(), FuturesUnordered::new(), None);
    loop {
        trying.extend(untried.next().map(&open));
        tokio::select! {
            ended = trying.next() => match ended {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(failure @ SendError::Failed(_))) => reported = reported.or(Some(failure)),
                Some(Err(our_error)) => reported = Some(our_error),
                None => return Err(reported.unwrap_or(SendError::failed(ErrorCode::Network, "the host name has no address"))),
            },
            () = tokio::time::sleep(ATTEMPT_DELAY.min(share)), if untried.len() > 0 => {}
        }
    }
}
