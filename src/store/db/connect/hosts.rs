//! The servers that `host`, `hostaddr` and `port` name, and their addresses.

use std::ffi::{OsStr, OsString};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{fmt, io};

use anyhow::{Context, ensure};

use super::parameters::Parameters;

const DEFAULT_PORT: u16 = 5432;
/// libpq's default is chosen when it is built. These are the choices of Debian and Red Hat, and of Homebrew.
const DEFAULT_SOCKET_DIRECTORY: &str = if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "/tmp" };

pub struct Host {
    /// The value of `host`, which the certificate and the password file are matched against.
    pub name: Option<String>,
    pub port: u16,
    location: Location,
}

enum Location {
    Name(String),
    Ip(IpAddr),
    SocketDirectory(PathBuf),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum ServerAddress {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

/// Returns at least one host.
pub fn read(parameters: &Parameters) -> anyhow::Result<Vec<Host>> {
    let names = list(parameters, "host");
    let ips = list(parameters, "hostaddr");
    let ports = list(parameters, "port");
    let count = names.len().max(ips.len()).max(1);
    let host = parameters.origin("host");
    let hostaddr = parameters.origin("hostaddr");
    let port = parameters.origin("port");
    ensure!(
        names.is_empty() || ips.is_empty() || names.len() == ips.len(),
        "{hostaddr} needs one entry for each {host}"
    );
    ensure!(ports.len() <= 1 || ports.len() == count, "{port} needs one entry, or one for each host");

    let read_host = |index: usize| {
        let name = names.get(index).copied().flatten();
        let number = match ports.get(index).or(ports.first()).copied().flatten() {
            None => DEFAULT_PORT,
            Some(text) => (parse(text).filter(|number| *number != 0))
                .with_context(|| format!("{port} must be a number from 1 to 65535"))?,
        };
        let location = match (ips.get(index).copied().flatten(), name) {
            (Some(ip), _) => Location::Ip(parse(ip).with_context(|| format!("{hostaddr} must be an IP address"))?),
            (None, None) => Location::SocketDirectory(DEFAULT_SOCKET_DIRECTORY.into()),
            (None, Some(name)) if matches!(name.as_bytes(), [b'/' | b'@', ..]) => {
                Location::SocketDirectory(name.into())
            }
            (None, Some(name)) => Location::Name(name.to_string_lossy().into_owned()),
        };
        Ok(Host { name: name.map(|name| name.to_string_lossy().into_owned()), port: number, location })
    };
    (0..count).map(read_host).collect()
}

/// Splits a parameter at its commas. An empty entry stands for the default.
fn list<'a>(parameters: &'a Parameters, name: &str) -> Vec<Option<&'a OsStr>> {
    let entries = parameters.bytes(name).into_iter().flat_map(|value| value.as_bytes().split(|byte| *byte == b','));
    entries.map(|entry| (!entry.is_empty()).then(|| OsStr::from_bytes(entry))).collect()
}

fn parse<T: std::str::FromStr>(entry: &OsStr) -> Option<T> {
    entry.to_str()?.trim().parse().ok()
}

impl Host {
    /// A name is looked up anew each time, since a failover may have moved it.
    pub async fn addresses(&self) -> io::Result<Vec<ServerAddress>> {
        Ok(match &self.location {
            Location::Name(name) => {
                tokio::net::lookup_host((&**name, self.port)).await?.map(ServerAddress::Tcp).collect()
            }
            Location::Ip(ip) => vec![ServerAddress::Tcp(SocketAddr::new(*ip, self.port))],
            Location::SocketDirectory(directory) => {
                let mut path = OsString::new();
                // libpq writes a socket in Linux's abstract namespace with @ for the leading zero byte.
                match directory.as_os_str().as_bytes().strip_prefix(b"@") {
                    Some(name) => path.extend([OsStr::new("\0"), OsStr::from_bytes(name)]),
                    None => path.push(directory),
                }
                path.push(format!("/.s.PGSQL.{}", self.port));
                vec![ServerAddress::Unix(path.into())]
            }
        })
    }

    /// Returns what the first field of a line in the password file must match.
    pub fn name_in_password_file(&self) -> String {
        match (self.name.as_deref(), &self.location) {
            (None, Location::Ip(ip)) => ip.to_string(),
            (None | Some(DEFAULT_SOCKET_DIRECTORY), _) => "localhost".to_owned(),
            (Some(name), _) => name.to_owned(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.location {
            Location::Name(name) => write!(out, "{} port {}", name.escape_debug(), self.port),
            Location::Ip(ip) => write!(out, "{ip} port {}", self.port),
            Location::SocketDirectory(directory) => write!(out, "{}/.s.PGSQL.{}", directory.display(), self.port),
        }
    }
}
