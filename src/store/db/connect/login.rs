//! Logs in at one address, either directly to PostgreSQL or through a pooler in transaction mode.
//!
//! A pooler is detected by its rejecting or dropping our startup options. Behind a pooler no session state may outlive
//! a transaction, so settings are made in each transaction and prepared statements are not cached.

use std::error::Error;
use std::io;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use diesel::connection::CacheSize;
use diesel_async::{AsyncConnection, AsyncPgConnection, SimpleAsyncConnection};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::connection::{Canceller, Connection, IoDriver};
use super::hosts::{Host, ServerAddress};
use super::stream::{self, Encryption, Negotiated};
use super::target::Target;
use super::tls::{SslMode, TlsError};
use crate::store::db::session_settings::{SETTINGS, Until, lift_timeouts};

/// The codes with which poolers refuse startup options: PgBouncer's, RDS Proxy's, and the generic one.
const OPTIONS_REFUSED: [SqlState; 3] =
    [SqlState::PROTOCOL_VIOLATION, SqlState::FEATURE_NOT_SUPPORTED, SqlState::INTERNAL_ERROR];

const FIRST_QUERY: &str = "SELECT pg_catalog.current_setting('hookrail.direct', true), pg_catalog.pg_is_in_recovery(), \
                           pg_catalog.current_setting('transaction_read_only')";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ServerAccess {
    ReadWrite,
    /// The server is a primary whose transactions are read-only by default.
    ReadOnly,
    Standby,
}

pub struct Login<'a> {
    target: &'a Arc<Target>,
    host: &'a Host,
    address: &'a ServerAddress,
    /// Whether the address is known to be a pooler's.
    pooled: bool,
    /// Whether the latest stream had TLS.
    encrypted: bool,
}

/// A connection that diesel has not set up yet.
struct RawConnection {
    client: Client,
    socket: IoDriver,
    has_our_options: bool,
    access: ServerAccess,
}

impl<'a> Login<'a> {
    pub fn new(target: &'a Arc<Target>, host: &'a Host, address: &'a ServerAddress, pooled: bool) -> Self {
        Self { target, host, address, pooled, encrypted: false }
    }

    pub async fn run(mut self) -> anyhow::Result<(Connection, ServerAccess)> {
        let RawConnection { client, mut socket, has_our_options, access } = self.start_as_sslmode_says().await?;
        let canceller = Canceller {
            token: client.cancel_token(),
            target: self.target.clone(),
            host_name: self.host.name.clone(),
            address: self.address.clone(),
            encryption: if self.encrypted { Encryption::Required } else { Encryption::Off },
        };
        let pooled = !has_our_options;
        if pooled {
            // diesel prepares statements while it sets a connection up. The transaction keeps them on one server
            // connection.
            socket.drive(client.batch_execute(&format!("BEGIN; {}", lift_timeouts(Until::TransactionEnds)))).await?;
        } else {
            socket.drive(client.batch_execute(&lift_timeouts(Until::SessionEnds))).await?;
        }
        let mut diesel = socket.drive(AsyncPgConnection::try_from(client)).await?;
        if pooled {
            socket.drive(diesel.batch_execute("COMMIT")).await?;
            diesel.set_prepared_statement_cache_size(CacheSize::Disabled);
        }
        Ok((Connection { diesel, pooled, socket, canceller }, access))
    }

    async fn start_as_sslmode_says(&mut self) -> anyhow::Result<RawConnection> {
        let mode = if matches!(self.address, ServerAddress::Unix(_)) { SslMode::Disable } else { self.target.tls.mode };
        let first = match mode {
            SslMode::Disable | SslMode::Allow => Encryption::Off,
            SslMode::Prefer => Encryption::IfOffered,
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => Encryption::Required,
        };
        let error = match self.start_direct_or_pooled(first).await {
            Ok(session) => return Ok(session),
            Err(error) => error,
        };
        let (second, described) = match mode {
            SslMode::Allow if sql_state(&error).is_some() => (Encryption::IfOffered, "asking for TLS"),
            SslMode::Prefer if self.may_go_without_tls(&error) => (Encryption::Off, "without TLS"),
            _ => return Err(error),
        };
        self.start_direct_or_pooled(second).await.with_context(|| format!("{error:#}; then {described}"))
    }

    /// Whether `sslmode=prefer` should retry without TLS, which it does only where libpq certainly would too. A failed
    /// handshake or certificate check does not qualify, since it might pass with OpenSSL. Nor does a wrong password,
    /// which the retry would expose.
    fn may_go_without_tls(&self, error: &anyhow::Error) -> bool {
        self.encrypted && sql_state(error) == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
    }

    async fn start_direct_or_pooled(&mut self, encryption: Encryption) -> anyhow::Result<RawConnection> {
        let user_options = self.target.options.as_deref();
        if !self.pooled {
            match self.start(encryption, Some(&startup_options(user_options.unwrap_or_default()))).await {
                Ok(session) if session.has_our_options => return Ok(session),
                Ok(_) => {}
                Err(error) if sql_state(&error).is_some_and(|code| OPTIONS_REFUSED.contains(code)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(RawConnection { has_our_options: false, ..self.start(encryption, user_options).await? })
    }

    async fn start(&mut self, encryption: Encryption, options: Option<&str>) -> anyhow::Result<RawConnection> {
        let target = self.target;
        let mut config = Negotiated::config();
        config.user(&target.user).dbname(&target.database).application_name(&target.application_name);
        config.channel_binding(target.channel_binding);
        if let Some(options) = options {
            config.options(options);
        }
        let password = target.password(self.host);
        if let Ok(password) = &password {
            config.password(password);
        }

        let stream = stream::open(target, self.host.name.as_deref(), self.address, encryption).await?;
        self.encrypted = stream.tls().is_some();
        let (client, traffic) = match (config.connect_raw(stream, Negotiated).await, password) {
            (Err(error), Err(why)) if error.source().is_some_and(|cause| cause.to_string() == "password missing") => {
                return Err(NoPassword(why).into());
            }
            (result, _) => result?,
        };

        let mut socket = IoDriver::new(traffic);
        let answer = socket.drive(client.simple_query(FIRST_QUERY)).await?;
        let row = answer.iter().find_map(|part| if let SimpleQueryMessage::Row(row) = part { Some(row) } else { None });
        let row = row.ok_or_else(|| anyhow!("the server gave no answer to the first query"))?;
        let access = match (row.try_get(1)?, row.try_get(2)?) {
            (Some("t"), _) => ServerAccess::Standby,
            (_, Some("on")) => ServerAccess::ReadOnly,
            _ => ServerAccess::ReadWrite,
        };
        Ok(RawConnection { client, socket, has_our_options: row.try_get(0)? == Some("on"), access })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the server asks for a password, the URL and PGPASSWORD give none, and {0:#}")]
struct NoPassword(anyhow::Error);

/// Appends our settings to the user's `options`. Ours come last, because the server keeps the last value of a setting.
fn startup_options(user_options: &str) -> String {
    // The server drops an unpaired backslash at the end, but here it would escape the space before ours.
    let unpaired = user_options.bytes().rev().take_while(|byte| *byte == b'\\').count() % 2;
    let mut options = user_options[..user_options.len() - unpaired].to_owned();
    let more = [("default_transaction_isolation", "read committed"), ("hookrail.direct", "on")];
    for (name, value) in SETTINGS.iter().chain(&more) {
        options += &format!(" -c {name}={}", value.replace('\\', r"\\").replace(' ', r"\ "));
    }
    options
}

fn sql_state(error: &anyhow::Error) -> Option<&SqlState> {
    error.downcast_ref::<tokio_postgres::Error>()?.code()
}

/// Whether the error is a failure of authentication, authorization or TLS at a running server. libpq then tries no
/// further host, since that would hide a wrong setting and might lead to another database.
pub fn is_refusal(error: &anyhow::Error) -> bool {
    let Some(error) = error.downcast_ref::<tokio_postgres::Error>() else {
        return error.is::<TlsError>() || error.is::<NoPassword>();
    };
    match error.code() {
        // These are the classes of failed authorization, a missing database, and a missing privilege.
        Some(state) => ["28", "3D", "42"].iter().any(|class| state.code().starts_with(class)),
        None => !error.is_closed() && !error.source().is_some_and(|cause| cause.is::<io::Error>()),
    }
}
