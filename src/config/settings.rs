//! The worker's settings. Loading them reports every problem, not just the first.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Context;
use rustls::pki_types::CertificateDer;

use super::portal::{PortalFlags, PortalSettings};
use super::problems::Problems;
use super::root::Root;
use super::sources::{SettingValue, Sources};
use crate::log::LogLevel;
use crate::model::retry::Policy;
use crate::model::secret::Secret;
use crate::model::time::Period;
use crate::outbound::Network;
use crate::outbound::proxy::Proxy;
use crate::{files, tls};

#[derive(Clone, Default, clap::Args)]
pub struct DatabaseFlags {
    /// PostgreSQL to use. Also DATABASE_URL [default: a private one under the root]
    #[arg(long, value_name = "URL")]
    pub database_url: Option<String>,
    /// Directory with initdb and postgres, for the private database [default: the newest installed]
    #[arg(long, value_name = "DIR")]
    pub postgres_bin: Option<String>,
}

#[derive(Clone, Default, clap::Args)]
pub struct Flags {
    #[command(flatten)]
    pub database: DatabaseFlags,
    /// Address of the API and the console [default: 127.0.0.1:8470]
    #[arg(long, value_name = "ADDRESS")]
    pub listen: Option<String>,
    /// Address of /metrics [default: 127.0.0.1:8471]
    #[arg(long, value_name = "ADDRESS")]
    pub metrics_listen: Option<String>,
    /// Subscription file [default: <root>/config/webhooks/webhooks.json, if it exists]
    #[arg(long, value_name = "FILE")]
    pub webhooks_file: Option<String>,
    /// Private networks that receivers may be on, with commas between; or `loopback`
    #[arg(long, value_name = "CIDRS")]
    pub allow_private: Option<String>,
    /// The same, for tenants' subscriptions
    #[arg(long, value_name = "CIDRS")]
    pub tenant_allow_private: Option<String>,
    /// Certificate authorities (PEM or DER) to trust beside the system's
    #[arg(long, value_name = "FILE")]
    pub ca_file: Option<String>,
    /// An HTTP proxy that all requests go through, as http://user:password@host:3128
    #[arg(long, value_name = "URL")]
    pub proxy: Option<String>,
    /// Names and networks that are reached without it, with commas between
    #[arg(long, value_name = "LIST")]
    pub no_proxy: Option<String>,
    /// Give the proxy the names of your own URLs, for one that filters by itself. Tenants' are always checked here
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    pub proxy_resolves: Option<String>,
    /// Name servers for receivers' names, asked in order [default: those of /etc/resolv.conf]
    #[arg(long, value_name = "ADDRESSES")]
    pub dns_server: Option<String>,
    /// The least severe lines to log: info, warn or error. Alerts are always logged [default: info]
    #[arg(long, value_name = "LEVEL")]
    pub log_level: Option<String>,
    /// How long trouble lasts before an alert is raised [default: 15m]
    #[arg(long, value_name = "DURATION")]
    pub alert_after: Option<String>,
    /// How long attempts are kept [default: 7d]
    #[arg(long, value_name = "DURATION")]
    pub attempt_retention: Option<String>,
    /// How long delivered events are kept [default: for ever]
    #[arg(long, value_name = "DURATION")]
    pub event_retention: Option<String>,
    #[command(flatten)]
    pub portal: PortalFlags,
    /// Ignore environment variables, and use only the flags and the file.
    #[arg(skip)]
    pub ignore_variables: bool,
}

/// The settings that are read once, when the worker starts.
pub struct Settings {
    pub database_url: Option<Secret>,
    /// From `PGPASSWORD_FILE`.
    pub database_password: Option<Secret>,
    pub postgres_bin: Option<PathBuf>,
    pub listen: SocketAddr,
    pub metrics_listen: SocketAddr,
    pub dns_servers: Vec<SocketAddr>,
    pub log_level: LogLevel,
    pub alert_after: Period,
    pub attempt_retention: Period,
    pub event_retention: Option<Period>,
    pub defaults: Policy,
    pub portal: PortalSettings,
}

impl Settings {
    pub fn load(root: &Root, flags: &Flags) -> Result<Self, Problems> {
        let (settings, problems) = Self::load_with_problems(root, flags);
        problems.or(settings)
    }

    /// Returns the settings together with their problems. An invalid setting gets its default.
    pub fn load_with_problems(root: &Root, flags: &Flags) -> (Self, Problems) {
        let mut from = Sources::open(root, !flags.ignore_variables);
        let name_servers = from.all("dns-server", &flags.dns_server);
        let NameServers(dns_servers) = from.list(&name_servers);
        let mut address = |name, flag, port| {
            from.parsed(name, flag).map_or((Ipv4Addr::LOCALHOST, port).into(), |ListenAddress(address)| address)
        };
        let settings = Self {
            listen: address("listen", &flags.listen, 8470),
            metrics_listen: address("metrics-listen", &flags.metrics_listen, 8471),
            database_url: from.one("database-url", &flags.database.database_url).map(|url| Secret::hide(url.text)),
            database_password: from.secret_in_file("PGPASSWORD"),
            postgres_bin: from.one("postgres-bin", &flags.database.postgres_bin).map(|folder| from.path(&folder)),
            dns_servers,
            log_level: from.parsed("log-level", &flags.log_level).unwrap_or(LogLevel::Info),
            alert_after: from.parsed("alert-after", &flags.alert_after).unwrap_or(Period::seconds(15 * 60)),
            attempt_retention: from
                .parsed("attempt-retention", &flags.attempt_retention)
                .map_or(Period::seconds(7 * 24 * 3600), |Retention(period)| period),
            event_retention: from.parsed("event-retention", &flags.event_retention).map(|Retention(period)| period),
            defaults: from.defaults().unwrap_or_default(),
            portal: PortalSettings::load(&mut from, &flags.portal),
        };
        (settings, from.problems)
    }
}

/// The settings that are read again while the worker runs.
pub struct ReloadableSettings {
    pub network: Result<Network, Problems>,
    /// The other files that these settings were read from: CA certificates, and the proxy's URL.
    pub files: Vec<PathBuf>,
    /// `None` means the default file, if it exists.
    pub webhooks_file: Result<Option<PathBuf>, Problems>,
    /// The settings that a flag or a variable gives.
    pub overridden: BTreeMap<String, SettingValue>,
}

impl ReloadableSettings {
    pub fn load(root: &Root, flags: &Flags) -> Self {
        let mut from = Sources::open(root, !flags.ignore_variables);
        let file = from.one("webhooks-file", &flags.webhooks_file);
        // If `hookrail.toml` is unreadable, it may name another subscription file, so the default must not be used.
        let webhooks_file = match &file {
            None if from.is_unreadable() => Err(from.problems.clone()),
            given => Ok(given.as_ref().map(|file| from.path(file))),
        };
        let ours = from.all("allow-private", &flags.allow_private);
        let tenants = from.all("tenant-allow-private", &flags.tenant_allow_private);
        let authorities = from.all("ca-file", &flags.ca_file);
        let name_servers = from.all("dns-server", &flags.dns_server);
        let overridden = [
            ("webhooks-file", file.as_ref()),
            ("allow-private", ours.first()),
            ("ca-file", authorities.first()),
            ("dns-server", name_servers.first()),
        ]
        .into_iter()
        .filter_map(|(name, given)| Some((name.to_owned(), given.filter(|given| !given.in_file)?.clone())))
        .collect();

        let ours = from.list(&ours);
        let tenants = from.list(&tenants);
        let proxy = read_proxy(&mut from, flags);
        let ca_files = Vec::from_iter(authorities.iter().map(|file| from.path(file)));
        let mut roots = Vec::new();
        for (given, path) in authorities.iter().zip(&ca_files) {
            match read_authorities(path) {
                Ok((_, found)) => roots.extend(found),
                Err(error) => from.problems.0.push(format!("{}: {error:#}", given.origin)),
            }
        }
        Self {
            files: [ca_files, from.secret_files("proxy")].concat(),
            network: from.problems.or(Network::new(ours, tenants, roots, proxy)),
            webhooks_file,
            overridden,
        }
    }
}

fn read_proxy(from: &mut Sources, flags: &Flags) -> Option<Proxy> {
    let exceptions = from.all("no-proxy", &flags.no_proxy);
    let exceptions = from.list(&exceptions);
    let resolves = from.parsed("proxy-resolves", &flags.proxy_resolves).unwrap_or(false);
    from.parsed("proxy", &flags.proxy).map(|url| Proxy::new(url, exceptions, resolves))
}

/// Reads a file of CA certificates, and returns its bytes and the certificates.
pub fn read_authorities(path: &Path) -> anyhow::Result<(Vec<u8>, Vec<CertificateDer<'static>>)> {
    let read = || {
        let bytes = files::read_bytes(path, tls::MAX_BUNDLE_BYTES)?;
        let roots = tls::read_roots(&bytes).map_err(tls::Unreadable::into_cause)?;
        anyhow::Ok((bytes, roots))
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

struct ListenAddress(SocketAddr);

impl FromStr for ListenAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let first = text.to_socket_addrs().ok().and_then(|all| all.min());
        first.map(Self).ok_or("must be an address and a port, such as 127.0.0.1:8470")
    }
}

#[derive(Default)]
struct NameServers(Vec<SocketAddr>);

impl FromStr for NameServers {
    type Err = &'static str;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let address = |text: &str| text.parse().or_else(|_| text.parse::<IpAddr>().map(|ip| (ip, 53).into()));
        let all = list.split(',').map(str::trim).filter(|text| !text.is_empty()).map(address);
        all.collect::<Result<_, _>>().map(Self).map_err(|_| "each must be an IP address, with a port unless that is 53")
    }
}

/// A retention period. Zero is refused, since it could be taken to mean "for ever".
struct Retention(Period);

impl FromStr for Retention {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<Period>()?.positive().map(Self)
    }
}
