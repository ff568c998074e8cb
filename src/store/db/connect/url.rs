//! libpq's URL grammar, which is not that of the web: a URL may name several hosts, `#` and `+` are
//! ordinary characters, and a password may hold `?`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use anyhow::{Context, bail, ensure};
use percent_encoding::percent_decode_str;

pub struct ParsedUrl {
    /// The user, password, hosts, ports and database, under the names of their parameters.
    pub parts: Vec<(&'static str, OsString)>,
    pub query: Vec<(String, OsString)>,
    /// Whether an `@` follows the place where the password ends. If the password holds an unencoded
    /// `@` or `/`, its rest has been read as a host or a parameter, so errors must quote neither.
    pub has_stray_at: bool,
}

pub const STRAY_AT_ADVICE: &str = "if the password holds @ or /, write %40 or %2F";

pub fn parse(text: &str) -> anyhow::Result<ParsedUrl> {
    let text = text.trim_ascii();
    let rest = (text.strip_prefix("postgres://").or_else(|| text.strip_prefix("postgresql://")))
        .context("it must look like postgres://user:password@host/database")?;
    let (credentials, rest) = rest.split_once('@').filter(|(before, _)| !before.contains('/')).unwrap_or(("", rest));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (location, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (authority, database) = location.split_once('/').unwrap_or((location, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(split_port).collect::<anyhow::Result<_>>()?;
    let hosts = hosts.join(",");
    let ports = ports.join(",");

    let mut url = ParsedUrl { parts: Vec::new(), query: Vec::new(), has_stray_at: rest.contains('@') };
    // A part that the URL omits falls back to its `PG…` variable, whereas an empty value in the query overrides the
    // variable.
    let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        url.parts.push((name, decode(value)?));
    }
    for pair in query.split_terminator('&') {
        let (name, value) = pair.split_once('=').context("a part of its query is not name=value")?;
        ensure!(!value.contains('='), "a value in its query holds =; put & between parameters, and write = as %3D");
        url.query.push((decode(name)?.to_string_lossy().into_owned(), decode(value)?));
    }
    Ok(url)
}

fn split_port(host_and_port: &str) -> anyhow::Result<(&str, &str)> {
    let Some(bracketed) = host_and_port.strip_prefix('[') else {
        return Ok(host_and_port.split_once(':').unwrap_or((host_and_port, "")));
    };
    match bracketed.split_once(']') {
        Some((address, port)) if !address.is_empty() && (port.is_empty() || port.starts_with(':')) => {
            Ok((address, port.strip_prefix(':').unwrap_or_default()))
        }
        _ => bail!("an IPv6 address must be written as [::1] or [::1]:5432"),
    }
}

/// Returns bytes, since a password or a path need not be UTF-8.
fn decode(text: &str) -> anyhow::Result<OsString> {
    let starts_with_hex = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    ensure!(text.split('%').skip(1).all(starts_with_hex), "a % is not followed by two hex digits; write % as %25");
    let bytes: Vec<u8> = percent_decode_str(text).collect();
    ensure!(!bytes.contains(&0), "it holds %00");
    Ok(OsString::from_vec(bytes))
}
