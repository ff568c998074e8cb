//! Parses the values of `--proxy` and `--no-proxy`.

use std::str::FromStr;

use percent_encoding::percent_decode_str;
use url::{Host, Url};

use crate::model::secret::Secret;
use crate::outbound::guard::AllowList;

#[derive(PartialEq)]
pub struct ProxyUrl {
    pub(super) host: Host,
    pub(super) port: u16,
    /// The value of `Proxy-Authorization`.
    pub(super) credentials: Option<Secret>,
}

impl FromStr for ProxyUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must look like http://proxy.example.com:3128 or http://user:password@proxy.example.com:3128; \
                            in the password, write / as %2F, ? as %3F and # as %23";
        let url =
            Url::parse(text).ok().filter(|url| url.scheme() == "http" && &url[url::Position::BeforePath..] == "/");
        let url = url.ok_or(FORM)?;
        let decode = |text| percent_decode_str(text).decode_utf8_lossy();
        let has_credentials = !url.username().is_empty() || url.password().is_some();
        let credentials = Secret::basic(&decode(url.username()), &decode(url.password().unwrap_or_default()));
        let (host, port) = url.host().zip(url.port_or_known_default()).ok_or(FORM)?;
        Ok(Self { host: host.to_owned(), port, credentials: has_credentials.then_some(credentials) })
    }
}

/// The destinations that are reached without the proxy.
#[derive(Default, PartialEq)]
pub struct NoProxy {
    /// Each domain also matches its subdomains. An empty string matches every name.
    pub(super) domains: Vec<String>,
    pub(super) networks: AllowList,
}

impl FromStr for NoProxy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut domains = Vec::new();
        let mut networks = Vec::new();
        for entry in text.split([',', ' ']).map(str::trim).filter(|entry| !entry.is_empty()) {
            let name = entry.trim_start_matches('*').trim_matches('.');
            match (entry, Host::parse(name)) {
                ("*", _) => {
                    domains.push(String::new());
                    networks.push("0.0.0.0/0,::/0");
                }
                _ if entry.parse::<AllowList>().is_ok() => networks.push(entry),
                (_, Ok(Host::Domain(name))) if !name.contains('*') => domains.push(name),
                _ => {
                    return Err(format!(
                        "has {entry:?}, which is neither a name such as example.com, with no port, nor a network such as 10.20.0.0/16"
                    ));
                }
            }
        }
        Ok(Self { domains, networks: networks.join(",").parse()? })
    }
}
