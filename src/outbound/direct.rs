//! The command line's HTTP client. The user names the server, so the address guard does not apply.
//!
//! awc's own connector cannot be used. If a server, such as a reverse proxy, answers 401 or 413 and closes while a
//! large body is still being written, awc reports only a broken connection. [`WatchedStream`] keeps that response, but
//! has to sit above TLS, and awc adds its TLS on top of any custom connector. So this module does TLS itself.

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

use super::watched_stream::{Socket, WatchedStream};
use crate::tls;

/// Returns a client that connects to `server`, whatever host a request's URL names. Request URLs must start with
/// `http://` even for an `https` server, because awc must not add TLS of its own.
pub fn client(server: &Url, timeout: Duration) -> awc::Client {
    let server = server.clone();
    let dial = actix_service::fn_service(move |info: ConnectInfo<Uri>| {
        let server = server.clone();
        Box::pin(async move {
            let socket = connect(&server).await.map_err(ConnectError::Io)?;
            Ok(Connection::new(info.request().clone(), WatchedStream::new(socket, Rc::default())))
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

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use awc::error::SendRequestError;

    use super::*;

    /// Starts a server that answers 413 after a request's head, and closes the connection without reading the body.
    fn start_rejecting_server() -> Url {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
                socket.write_all(b"HTTP/1.1 413 Content Too Large\r\nContent-Length: 7\r\n\r\ntoo big").unwrap();
            }
        });
        url.parse().unwrap()
    }

    #[actix_rt::test]
    async fn a_response_that_arrives_while_the_body_is_being_written_is_returned() {
        // The body is larger than the sockets' buffers.
        let server = start_rejecting_server();
        let body = bytes::Bytes::from(vec![b'x'; 32 << 20]);
        let request = client(&server, Duration::from_secs(60)).post(server.as_str());
        let mut response = request.send_body(body.clone()).await.unwrap();
        assert_eq!(response.status(), 413);
        assert_eq!(response.body().await.unwrap(), "too big");

        let plain = awc::Client::builder().disable_timeout().finish().post(server.as_str()).send_body(body).await;
        assert!(matches!(plain, Err(SendRequestError::Send(_))), "awc may no longer need this module: {plain:?}");
    }
}
