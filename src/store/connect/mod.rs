//! Opens connections to the database that a URL names, reading the URL as libpq does.
//!
//! `url` and `parameters` gather what the user set, and `target` checks it. This module goes through
//! the hosts; for each address `stream` dials, `tls` encrypts and `login` starts the session.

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

pub use self::connection::Connection;
use self::hosts::{Address, Host};
use self::login::{Access, Login};
use self::parameters::Environment;
use self::target::{SessionAttrs, Target};
use crate::model::secret::Secret;

/// Its errors never repeat the URL, which may hold a password.
#[derive(Clone)]
pub struct Database {
    target: Arc<Target>,
    learned: Arc<Mutex<Learned>>,
}

/// A host's position in the URL, and one of its addresses.
type Endpoint = (usize, Address);

/// What earlier connections have found out.
#[derive(Default)]
struct Learned {
    /// This is tried first, so that not every new connection waits for a host that is down.
    last_good: Option<Endpoint>,
    poolers: HashSet<Endpoint>,
}

impl Database {
    /// Takes what the URL leaves out from the `PG…` variables and the files in the home directory.
    pub fn new(url: &Secret) -> anyhow::Result<Self> {
        Self::in_environment(url, &Environment::of_process())
    }

    /// Ignores the `PG…` variables and the home directory, which are meant for other servers.
    pub fn private(url: &Secret) -> anyhow::Result<Self> {
        Self::in_environment(url, &Environment::default())
    }

    fn in_environment(url: &Secret, environment: &Environment) -> anyhow::Result<Self> {
        let target = Target::new(url.expose(), environment).context("the database URL cannot be used")?;
        Ok(Self { target: Arc::new(target), learned: Arc::default() })
    }

    /// Ends by itself: each name lookup and each address gets `connect_timeout`. A command may take a
    /// read-only server, in order to say so. A worker must not: a standby's answers may be stale.
    pub(super) async fn connect(&self, may_be_read_only: bool) -> anyhow::Result<Connection> {
        let last_good = self.learned().last_good.clone();
        let mut hosts: Vec<_> = self.target.hosts.iter().enumerate().collect();
        hosts.sort_by_key(|(index, _)| last_good.as_ref().is_none_or(|(good, _)| good != index));

        let (mut failures, mut last_resort) = (Vec::new(), None);
        'hosts: for (index, host) in hosts {
            let lookup = self.in_time(async { Ok(host.addresses().await?) }).await.context("cannot look up the name");
            let mut addresses = lookup.unwrap_or_else(|error| {
                failures.push(format!("{}: {error:#}", self.describe(index, host, None)));
                Vec::new()
            });
            addresses.sort_by_key(|address| last_good.as_ref().is_none_or(|(_, good)| good != address));
            let is_one_of_many = addresses.len() > 1;
            for address in addresses {
                let place = self.describe(index, host, is_one_of_many.then_some(&address));
                let endpoint = (index, address);
                let error = match self.log_in(host, &endpoint).await {
                    Ok((connection, Access::ReadWrite)) => {
                        self.learned().last_good = Some(endpoint);
                        return Ok(connection);
                    }
                    Ok((connection, access)) => {
                        last_resort =
                            last_resort.or((may_be_read_only && self.tolerates(access)).then_some(connection));
                        anyhow!("the server is {}", if access == Access::Standby { "a standby" } else { "read-only" })
                    }
                    Err(error) => error,
                };
                failures.push(format!("{place}: {error:#}"));
                // The endpoint that was tried out of turn must not keep us from those before it.
                if login::is_refusal(&error) && Some(endpoint) != last_good {
                    break 'hosts;
                }
            }
        }
        match last_resort {
            Some(connection) => Ok(connection),
            None if self.target.hide_hosts => bail!("{} ({})", failures.join("; "), url::STRAY_AT_ADVICE),
            None => bail!("{}", failures.join("; ")),
        }
    }

    async fn log_in(&self, host: &Host, endpoint: &Endpoint) -> anyhow::Result<(Connection, Access)> {
        let pooled = self.learned().poolers.contains(endpoint);
        // The future holds TLS buffers, and would otherwise swell every future that may connect.
        let login = Box::pin(Login::new(&self.target, host, &endpoint.1, pooled).run());
        let (connection, access) = self.in_time(login).await?;
        if connection.pooled {
            self.learned().poolers.insert(endpoint.clone());
        }
        Ok((connection, access))
    }

    /// Whether the URL allows a server that takes no writes.
    fn tolerates(&self, access: Access) -> bool {
        self.target.hosts.len() == 1
            && match self.target.session_attrs {
                SessionAttrs::Any => true,
                SessionAttrs::Primary => access != Access::Standby,
                SessionAttrs::ReadWrite => access == Access::ReadWrite,
            }
    }

    async fn in_time<T>(&self, work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
        let limit = self.target.timeout;
        let result = tokio::time::timeout(limit, work).await;
        result.map_err(|_| anyhow!("no connection within {} s (connect_timeout)", limit.as_secs()))?
    }

    fn describe(&self, index: usize, host: &Host, address: Option<&Address>) -> String {
        match address {
            _ if self.target.hide_hosts => format!("host {}", index + 1),
            Some(Address::Tcp(address)) => format!("{host} ({})", address.ip()),
            _ => host.to_string(),
        }
    }

    fn learned(&self) -> MutexGuard<'_, Learned> {
        self.learned.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
