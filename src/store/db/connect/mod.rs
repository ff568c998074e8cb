//! Opens connections to the database that a URL names, reading the URL as libpq does.
//!
//! `url` and `parameters` collect what the user set, and `target` validates it. This module tries each host in turn.
//! For each address, `stream` connects, `tls` encrypts and `login` starts the session.

mod connection;
mod hosts;
mod keepalive;
mod login;
mod parameters;
mod password_file;
mod stream;
mod target;
#[cfg(test)]
mod tests;
mod tls;
mod url;

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Context, anyhow, bail};
use sha2::{Digest, Sha256};

pub use self::connection::Connection;
use self::hosts::{Host, ServerAddress};
use self::login::{Login, ServerAccess};
use self::parameters::Environment;
use self::target::{SessionAttrs, Target};
use crate::model::secret::Secret;
use crate::store::short_hash::short_hash;

/// A database to connect to. Errors never quote its URL, which may hold a password.
#[derive(Clone)]
pub struct Database {
    target: Arc<Target>,
    /// A hash of the hosts, their ports and the database's name. A clone of a server differs from it in nothing else.
    pub(super) address: i64,
    known: Arc<Mutex<KnownAddresses>>,
}

/// A host's position in the URL, and one of its addresses.
type HostAddress = (usize, ServerAddress);

/// What earlier connections have found out.
#[derive(Default)]
struct KnownAddresses {
    /// The last address that worked. It is tried first, so that new connections do not each wait for a host that is
    /// down.
    last_good: Option<HostAddress>,
    poolers: HashSet<HostAddress>,
}

impl Database {
    /// Takes what the URL leaves out from the `PG…` variables and the files in the home directory.
    /// `password` stands for `PGPASSWORD`.
    pub fn new(url: &Secret, password: Option<&Secret>) -> anyhow::Result<Self> {
        let mut environment = Environment::of_process();
        if let Some(password) = password {
            environment.variables.insert("PGPASSWORD".into(), password.expose().into());
        }
        Self::in_environment(url, &environment)
    }

    /// Ignores the `PG…` variables and the home directory, which are meant for other servers.
    pub fn private(url: &Secret) -> anyhow::Result<Self> {
        // Its socket moves with the root, and a root recognises its own database without an address.
        Ok(Self { address: 0, ..Self::in_environment(url, &Environment::default())? })
    }

    fn in_environment(url: &Secret, environment: &Environment) -> anyhow::Result<Self> {
        let target = Target::new(url.expose(), environment).context("the database URL cannot be used")?;
        let hosts = String::from_iter(target.hosts.iter().map(|host| format!("{host},")));
        let address = short_hash(Sha256::digest(hosts + &target.database).into());
        Ok(Self { target: Arc::new(target), address, known: Arc::default() })
    }

    /// Connects to the first host that accepts writes. Each name lookup and each address is limited to
    /// `connect_timeout`.
    ///
    /// `may_be_read_only` also accepts a read-only server, so that a command can report that problem. A worker must not
    /// set it, because a standby's data may be stale.
    pub(super) async fn connect(&self, may_be_read_only: bool) -> anyhow::Result<Connection> {
        let last_good = self.known().last_good.clone();
        let mut hosts: Vec<_> = self.target.hosts.iter().enumerate().collect();
        hosts.sort_by_key(|(index, _)| last_good.as_ref().is_none_or(|(good, _)| good != index));

        let mut failures = Vec::new();
        let mut read_only_fallback = None;
        'hosts: for (index, host) in hosts {
            let lookup =
                self.with_timeout(async { Ok(host.addresses().await?) }).await.context("cannot look up the name");
            let mut addresses = match lookup {
                Ok(addresses) => addresses,
                Err(error) => {
                    failures.push(format!("{}: {error:#}", self.describe(index, host, None)));
                    continue;
                }
            };
            addresses.sort_by_key(|address| last_good.as_ref().is_none_or(|(_, good)| good != address));
            let is_one_of_many = addresses.len() > 1;
            for address in addresses {
                let described = self.describe(index, host, is_one_of_many.then_some(&address));
                let host_address = (index, address);
                let error = match self.log_in(host, &host_address).await {
                    Ok((connection, ServerAccess::ReadWrite)) => {
                        self.known().last_good = Some(host_address);
                        return Ok(connection);
                    }
                    Ok((connection, access)) => {
                        if read_only_fallback.is_none() && may_be_read_only && self.tolerates(access) {
                            read_only_fallback = Some(connection);
                        }
                        let state = if access == ServerAccess::Standby { "a standby" } else { "read-only" };
                        anyhow!("the server is {state}")
                    }
                    Err(error) => error,
                };
                failures.push(format!("{described}: {error:#}"));
                // The last good address was tried out of order, so its refusal must not stop the hosts before it from
                // being tried.
                if login::is_refusal(&error) && Some(host_address) != last_good {
                    break 'hosts;
                }
            }
        }
        match read_only_fallback {
            Some(connection) => Ok(connection),
            None if self.target.hide_hosts => bail!("{} ({})", failures.join("; "), url::STRAY_AT_ADVICE),
            None => bail!("{}", failures.join("; ")),
        }
    }

    async fn log_in(&self, host: &Host, host_address: &HostAddress) -> anyhow::Result<(Connection, ServerAccess)> {
        let pooled = self.known().poolers.contains(host_address);
        // The future holds TLS buffers. Unboxed, it would enlarge every future that may open a connection.
        let login = Box::pin(Login::new(&self.target, host, &host_address.1, pooled).run());
        let (connection, access) = self.with_timeout(login).await?;
        if connection.pooled {
            self.known().poolers.insert(host_address.clone());
        }
        Ok((connection, access))
    }

    /// Whether the URL allows a server that takes no writes.
    fn tolerates(&self, access: ServerAccess) -> bool {
        self.target.hosts.len() == 1
            && match self.target.session_attrs {
                SessionAttrs::Any => true,
                SessionAttrs::Primary => access != ServerAccess::Standby,
                SessionAttrs::ReadWrite => access == ServerAccess::ReadWrite,
            }
    }

    async fn with_timeout<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let limit = self.target.timeout;
        let result = tokio::time::timeout(limit, work).await;
        result.map_err(|_| anyhow!("no connection within {} s (connect_timeout)", limit.as_secs()))?
    }

    fn describe(&self, index: usize, host: &Host, address: Option<&ServerAddress>) -> String {
        if self.target.hide_hosts {
            return format!("host {}", index + 1);
        }
        match address {
            Some(ServerAddress::Tcp(address)) => format!("{host} ({})", address.ip()),
            _ => host.to_string(),
        }
    }

    fn known(&self) -> MutexGuard<'_, KnownAddresses> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
