//! Tests of what a black-box test cannot observe, or could observe only by connecting to an address that is not its
//! own. `tests/it/database_url.rs` compares everything else with psql.

use std::path::PathBuf;
use std::time::Duration;

use diesel_async::SimpleAsyncConnection;
use proptest::proptest;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio_rustls::TlsAcceptor;

use super::*;
use crate::store::db::private::PrivateServer;

fn target(url: &str) -> Target {
    Target::new(url, &Environment::default()).unwrap()
}

#[test]
fn hosts_and_ports_have_libpq_s_defaults() {
    let socket = if cfg!(target_os = "linux") { "/var/run/postgresql/.s.PGSQL.5432" } else { "/tmp/.s.PGSQL.5432" };
    for (url, expected) in [
        ("postgres://", vec![socket]),
        ("postgres://a/d?host=", vec![socket]),
        ("postgres://a,b:2,/d", vec!["a port 5432", "b port 2", socket]),
        ("postgres://[::1]:1,[fe80::1%25eth0]", vec!["::1 port 1", "fe80::1%eth0 port 5432"]),
        ("postgres://?host=a,b&hostaddr=,::1&port=7", vec!["a port 7", "::1 port 7"]),
    ] {
        assert_eq!(target(url).hosts.iter().map(Host::to_string).collect::<Vec<_>>(), expected, "{url}");
    }
    assert_eq!(target("postgres://").hosts[0].name_in_password_file(), "localhost");
}

#[test]
fn the_default_user_is_the_process_s_and_names_the_default_database() {
    let own = nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name;
    let Target { user, database, .. } = target("postgres://h");
    assert_eq!([&user, &database], [&own; 2]);
}

#[test]
fn there_is_always_a_deadline() {
    for (query, seconds) in [("", 5), ("connect_timeout=0", 5), ("connect_timeout=-1", 5), ("connect_timeout=60", 60)] {
        assert_eq!(target(&format!("postgres://u@h?{query}")).timeout, Duration::from_secs(seconds));
    }
}

#[test]
fn a_password_that_was_not_encoded_is_not_quoted() {
    for url in [
        "postgres://u:p@hunter2@h/d",
        "postgres://u:p@hunter2/x@h/d",
        "postgres://u:hunter2/x@h/d",
        "postgres://u:1/x?hunter2=x@h/d",
        "postgres://u:p@[hunter2@h/d",
        "postgres://u:hunter2%@h/d",
        "postgres://u@h/d?password=p&hunter2",
        "postgres://u@h/d?password=p&hunter2=x",
    ] {
        let shown = match Database::private(&Secret::hide(url)) {
            Ok(database) => database.describe(0, &database.target.hosts[0], None),
            Err(error) => format!("{error:#}"),
        };
        assert!(!shown.contains("hunter2"), "{url}: {shown}");
    }
}

proptest! {
    #[test]
    fn no_url_panics(rest in r"([:@/?&=,%\[\]é0-9a-f]|host=|port=|keepalives_idle=2147483647&){0,20}") {
        _ = Database::private(&Secret::hide(format!("postgres://{rest}")));
    }
}

#[actix_rt::test]
async fn a_silent_peer_is_given_up_after_30_seconds_unless_the_url_says_otherwise() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    for (query, expected) in
        [("", Some(30)), ("keepalives_idle=100&keepalives_count=2", Some(110)), ("keepalives=0", None)]
    {
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        target(&format!("postgres://u@h?{query}")).keepalive.apply(&stream).unwrap();
        let socket = SockRef::from(&stream);
        let expected = expected.map(Duration::from_secs);
        let probes = socket.tcp_keepalive_interval().unwrap() * socket.tcp_keepalive_retries().unwrap();
        assert_eq!(socket.keepalive().unwrap().then_some(socket.tcp_keepalive_time().unwrap() + probes), expected);
        #[cfg(target_os = "linux")]
        assert_eq!(socket.tcp_user_timeout().unwrap(), expected);
    }
}

#[actix_rt::test]
async fn a_canceller_reaches_its_connection_s_host_in_the_same_way() {
    let root = tempfile::tempdir().unwrap();
    let programs = std::env::var_os("HOOKRAIL_POSTGRES_BIN").map(PathBuf::from);
    let private = PrivateServer::start(root.path(), programs.as_deref()).unwrap();
    let ServerAddress::Unix(path) = target(private.url.expose()).hosts[0].addresses().await.unwrap().remove(0) else {
        panic!("the private database listens on a socket");
    };
    let absent = root.path().join("absent");
    let port = insist_on_tls(path).await;
    let second_host = format!("postgres://hookrail@/postgres?host={},127.0.0.1&port={port}", absent.display());

    for url in [private.url.clone(), Secret::hide(second_host)] {
        let Connection { mut diesel, mut socket, canceller, .. } =
            Database::private(&url).unwrap().connect(false).await.unwrap();
        // A request that arrives before the statement has no effect.
        let requests = tokio::spawn(async move {
            loop {
                canceller.cancel().await;
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        });
        let error = socket.drive(diesel.batch_execute("SELECT pg_sleep(60)")).await.unwrap_err();
        requests.abort();
        assert!(error.to_string().contains("due to user request"), "{error}");
    }
}

/// Returns a loopback port that passes only TLS connections on to the server's `socket`.
async fn insist_on_tls(socket: PathBuf) -> u16 {
    let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
    let builder = ServerConfig::builder_with_provider(crate::tls::provider()).with_safe_default_protocol_versions();
    let config = builder.unwrap().with_no_client_auth().with_single_cert(vec![made.cert.der().clone()], key);
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let acceptor = acceptor.clone();
            let socket = socket.clone();
            tokio::spawn(async move {
                client.read_u64().await?;
                client.write_all(b"S").await?;
                copy_bidirectional(&mut acceptor.accept(client).await?, &mut UnixStream::connect(socket).await?).await
            });
        }
    });
    port
}
