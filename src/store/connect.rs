//! Opens connections, straight to PostgreSQL or through a pooler in transaction mode.
//!
//! A pooler shows itself by refusing or dropping our startup options. Behind one, nothing may
//! outlive a transaction: settings are made in each, and no prepared statement is kept.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{self, Poll};

use anyhow::{Context, ensure};
use diesel::connection::CacheSize;
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use percent_encoding::percent_decode_str;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, Config, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::session::SETTINGS;
use super::tls;
use crate::model::secret::Secret;

#[derive(Clone)]
pub struct Database(Arc<Target>);

struct Target {
    config: Config,
    tls: MakeRustlsConnect,
    pooled: AtomicBool,
}

pub struct Connection {
    pub diesel: AsyncPgConnection,
    pub pooled: bool,
    pub socket: Socket,
}

/// Reads and writes a connection's socket, and is None once that has closed.
///
/// Whoever runs a statement polls it. As a task of its own it would wait behind every actor that
/// is ready, and the database would idle meanwhile.
pub struct Socket(Option<BoxFuture<'static, ()>>);

impl Socket {
    pub async fn carry<T>(&mut self, work: impl Future<Output = T>) -> T {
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
        self.0.take_if(|traffic| traffic.as_mut().poll(cx).is_ready());
    }
}

impl Database {
    /// Its errors never repeat the URL, which may hold a password.
    pub fn new(url: &Secret) -> anyhow::Result<Self> {
        let url = url.expose();
        ensure!(
            url.starts_with("postgres://") || url.starts_with("postgresql://"),
            "the database URL must look like postgres://user:password@host/database"
        );
        // tokio-postgres knows only some of the modes, and no sslrootcert.
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut ssl, mut others) = (HashMap::new(), Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some((name @ ("sslmode" | "sslrootcert"), value)) => {
                    ssl.insert(name, percent_decode_str(value).decode_utf8_lossy());
                }
                _ => others.push(pair),
            }
        }
        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().context("the database URL is not valid")?;
        let (mode, tls) = tls::configure(ssl.get("sslmode").map(|s| &**s), ssl.get("sslrootcert").map(|s| &**s))?;
        config.ssl_mode(mode);
        if config.get_application_name().is_none() {
            config.application_name("hookrail");
        }
        Ok(Self(Arc::new(Target { config, tls: MakeRustlsConnect::new(tls), pooled: false.into() })))
    }

    pub(super) async fn connect(&self) -> anyhow::Result<Connection> {
        if !self.0.pooled.load(Ordering::Relaxed)
            && let Some((client, mut socket)) = self.dial_direct().await?
        {
            let diesel = socket.carry(AsyncPgConnection::try_from(client)).await?;
            return Ok(Connection { diesel, pooled: false, socket });
        }
        let (client, mut socket) = self.dial(&self.0.config).await?;
        self.0.pooled.store(true, Ordering::Relaxed);
        // diesel prepares statements as it sets a connection up.
        socket.carry(client.batch_execute("BEGIN")).await?;
        let mut diesel = socket.carry(AsyncPgConnection::try_from(client)).await?;
        socket.carry(diesel.batch_execute("COMMIT")).await?;
        diesel.set_prepared_statement_cache_size(CacheSize::Disabled);
        Ok(Connection { diesel, pooled: true, socket })
    }

    /// None if a pooler is in the way.
    async fn dial_direct(&self) -> anyhow::Result<Option<(Client, Socket)>> {
        let ours: String = SETTINGS.iter().map(|(name, value)| format!("-c {name}={value} ")).collect();
        let theirs = self.0.config.get_options().unwrap_or_default();
        let mut config = self.0.config.clone();
        config
            .options(format!(r"{ours}{theirs} -c default_transaction_isolation=read\ committed -c hookrail.direct=on"));
        let (client, mut socket) = match self.dial(&config).await {
            Err(error) if error.code() == Some(&SqlState::PROTOCOL_VIOLATION) => return Ok(None),
            dialled => dialled?,
        };
        let answer = socket.carry(client.simple_query("SELECT current_setting('hookrail.direct', true)")).await?;
        let direct = answer.iter().any(|part| matches!(part, SimpleQueryMessage::Row(row) if row.get(0) == Some("on")));
        Ok(direct.then_some((client, socket)))
    }

    async fn dial(&self, config: &Config) -> Result<(Client, Socket), tokio_postgres::Error> {
        let (client, connection) = config.connect(self.0.tls.clone()).await?;
        Ok((client, Socket(Some(connection.map(drop).boxed()))))
    }
}
