//! Opens a connection to a receiver. The addresses that the guard checks are the very ones that
//! are connected to, so a name cannot change in between.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rustls::CertificateError;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::Host;

use super::link::Socket;
use super::resolver::Resolver;
use super::{Fault, Network};
use crate::model::attempt::{ErrorCode, REQUEST_DEADLINE};
use crate::model::subscription::Subscription;

/// How long an address may hang before the next is tried beside it, as in RFC 8305.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Route {
    pub subscription: Arc<Subscription>,
    pub network: Arc<Network>,
    pub resolver: Rc<Resolver>,
}

impl Route {
    pub async fn connect(&self) -> Result<Box<dyn Socket>, Fault> {
        let url = &self.subscription.endpoint.url;
        let addresses = self.resolver.addresses(url.host()).await?;
        self.network.check(&self.subscription.endpoint, &addresses)?;
        let stream = first_to_connect(&addresses, url.port()).await?;
        if !url.is_https() {
            return Ok(Box::new(stream));
        }
        let name = match url.host() {
            Host::Ipv4(address) => ServerName::from(IpAddr::from(address)),
            Host::Ipv6(address) => ServerName::from(IpAddr::from(address)),
            Host::Domain(name) => ServerName::try_from(name.to_owned())
                .map_err(|_| Fault::failed(ErrorCode::Tls, "no certificate can be valid for this host name"))?,
        };
        match TlsConnector::from(self.network.tls.clone()).connect(name, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(error) => Err(broken(&error, "the connection broke during the TLS handshake")),
        }
    }
}

async fn first_to_connect(addresses: &[IpAddr], port: u16) -> Result<TcpStream, Fault> {
    // With many addresses each gets less, so that all are begun within half of the deadline.
    let head_start = HEAD_START.min(REQUEST_DEADLINE.div_f64(2.0 * addresses.len().max(1) as f64));
    let mut untried = addresses.iter();
    let mut trying = FuturesUnordered::new();
    let mut fault = None;
    loop {
        trying.extend(untried.next().map(|address| async move {
            let stream = TcpStream::connect(SocketAddr::new(address.to_canonical(), port)).await?;
            stream.set_nodelay(true).map(|()| stream)
        }));
        tokio::select! {
            ended = trying.next() => match ended {
                Some(Ok(stream)) => return Ok(stream),
                Some(Err(error)) => match Fault::of_io(&error, ErrorCode::Network, "cannot connect") {
                    ours @ Fault::Internal(_) => fault = Some(ours),
                    theirs => fault = fault.or(Some(theirs)),
                },
                None => return Err(fault.unwrap_or(Fault::failed(ErrorCode::Network, "the host name has no address"))),
            },
            () = tokio::time::sleep(head_start), if untried.len() > 0 => {}
        }
    }
}

/// The fault behind an error on a connection. rustls hides its own inside an `io::Error`.
pub fn broken(error: &io::Error, doing: &str) -> Fault {
    let Some(tls) = error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) else {
        return Fault::of_io(error, ErrorCode::Network, doing);
    };
    // Our own words, since rustls would quote the host name and the names in the certificate.
    let reason = match tls {
        rustls::Error::InvalidCertificate(problem) => match problem {
            CertificateError::UnknownIssuer => {
                "the certificate's authority is not trusted; send the whole chain, or trust a private authority with --ca-file"
            }
            CertificateError::Expired | CertificateError::ExpiredContext { .. } => "the certificate has expired",
            CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
                "the certificate is not valid yet"
            }
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
                "the certificate is for another name"
            }
            CertificateError::Other(other)
                if matches!(other.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity)) =>
            {
                "the certificate is marked as an authority (CaUsedAsEndEntity), as `openssl req -x509` does by default; \
                 make it again with -addext basicConstraints=critical,CA:FALSE"
            }
            other => return Fault::failed(ErrorCode::Tls, format!("the certificate is not valid: {other}")),
        },
        rustls::Error::InvalidMessage(_) => "the receiver does not speak TLS on that port",
        other => return Fault::failed(ErrorCode::Tls, format!("TLS failed: {other}")),
    };
    Fault::failed(ErrorCode::Tls, reason)
}
