//! Connects to whichever of several addresses answers first.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::Fault;
use crate::model::attempt::ErrorCode;

/// How long an address may hang before the next is tried beside it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

pub async fn connect(addresses: &[IpAddr], port: u16, deadline: Instant) -> Result<TcpStream, Fault> {
    let open = |address: &IpAddr| {
        let address = SocketAddr::new(address.to_canonical(), port);
        async move {
            let stream = TcpStream::connect(address).await.and_then(|stream| stream.set_nodelay(true).map(|()| stream));
            stream.map_err(|error| Fault::of_io(&error, ErrorCode::Network, "cannot connect"))
        }
    };
    first_to_succeed(addresses, deadline, open).await
}

/// If all fail, trouble of ours goes before a failure, and an earlier failure before a later one.
pub async fn first_to_succeed<'a, T, F: Future<Output = Result<TcpStream, Fault>>>(
    targets: &'a [T],
    deadline: Instant,
    open: impl Fn(&'a T) -> F,
) -> Result<TcpStream, Fault> {
    // With many targets each gets less, so that all are begun within half of the time that is left.
    let share = deadline.duration_since(Instant::now()).div_f64(2.0 * targets.len().max(1) as f64);
    let (mut untried, mut trying, mut fault) = (targets.iter(), FuturesUnordered::new(), None);
    loop {
        trying.extend(untried.next().map(&open));
        tokio::select! {
            ended = trying.next() => match ended {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(theirs @ Fault::Failed(_))) => fault = fault.or(Some(theirs)),
                Some(Err(ours)) => fault = Some(ours),
                None => return Err(fault.unwrap_or(Fault::failed(ErrorCode::Network, "the host name has no address"))),
            },
            () = tokio::time::sleep(HEAD_START.min(share)), if untried.len() > 0 => {}
        }
    }
}
