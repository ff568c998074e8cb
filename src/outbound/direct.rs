//! A client for a server that the user names on the command line, with no address guard.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_tls::connect::{ConnectError, ConnectInfo, Connection};
use awc::http::Uri;
use rustls::pki_types::ServerName;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::Url;

use super::link::{Link, Socket};
use crate::tls;

/// Whatever a request's URL says, it goes to `server`. Write it with `http://`: TLS is done here.
pub fn client(server: &Url, timeout: Duration) -> awc::Client {
    let server = server.clone();
    let dial = actix_service::fn_service(move |info: ConnectInfo<Uri>| {
        let server = server.clone();
        Box::pin(async move {
            let socket = connect(&server).await.map_err(ConnectError::Io)?;
            Ok(Connection::new(info.request().clone(), Link::new(socket, Rc::default())))
        })
    });
    awc::Client::builder()
        .connector(awc::Connector::new().connector(dial))
        .disable_redirects()
        .timeout(timeout)
        .finish()
}

async fn connect(server: &Url) -> io::Result<Box<dyn Socket>> {
    let stream = TcpStream::connect(&*server.socket_addrs(|| None)?).await?;
    stream.set_nodelay(true)?;
    if server.scheme() != "https" {
        return Ok(Box::new(stream));
    }
    let host = server.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let config = tls::builder().with_root_certificates(tls::system_roots()).with_no_client_auth();
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
}
