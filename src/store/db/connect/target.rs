//! The connection settings from a URL and its environment, validated and with defaults filled in.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};
use nix::unistd::{User, geteuid};
use secrecy::{ExposeSecret, SecretSlice};
use tokio_postgres::config::ChannelBinding;

use super::hosts::{self, Host};
use super::keepalive::Keepalive;
use super::parameters::{Environment, Parameters};
use super::tls::TlsSettings;
use super::{password_file, url};

/// This is far longer than a login takes, and short enough to reach the next host quickly after a failover.
const DEFAULT_TIMEOUT_SECONDS: u32 = 5;
/// libpq 15 raises a shorter `connect_timeout` to this.
const MIN_TIMEOUT_SECONDS: u32 = 2;

pub struct Target {
    pub hosts: Vec<Host>,
    /// Whether errors must not name the hosts, because they may be a part of the password.
    pub hide_hosts: bool,
    pub user: String,
    pub database: String,
    password: Option<SecretSlice<u8>>,
    password_file: Option<PathBuf>,
    pub options: Option<String>,
    pub application_name: String,
    pub channel_binding: ChannelBinding,
    /// The user that must own the server's end of a Unix socket.
    pub required_peer: Option<String>,
    pub session_attrs: SessionAttrs,
    /// The time that each address gets, from the first packet to the end of our first queries.
    pub timeout: Duration,
    pub keepalive: Keepalive,
    pub tls: TlsSettings,
}

/// The supported values of `target_session_attrs`. The others ask for a read-only server, on which Hookrail cannot
/// work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SessionAttrs {
    Any,
    Primary,
    ReadWrite,
}

impl Target {
    pub fn new(url: &str, environment: &Environment) -> anyhow::Result<Self> {
        let url = url::parse(url)?;
        let has_stray_at = url.has_stray_at;
        let target = Parameters::gather(url, environment).and_then(|parameters| Self::read(&parameters, has_stray_at));
        target.map_err(|error| if has_stray_at { anyhow!("{error:#} ({})", url::STRAY_AT_ADVICE) } else { error })
    }

    fn read(parameters: &Parameters, hide_hosts: bool) -> anyhow::Result<Self> {
        use ChannelBinding::*;
        use SessionAttrs::*;

        let user = parameters.text("user")?.map_or_else(own_user_name, |user| Ok(user.to_owned()))?;
        let application_name = parameters.text("application_name")?.or(parameters.text("fallback_application_name")?);
        let bindings = [("disable", Disable), ("prefer", Prefer), ("require", Require)];
        let attrs = [("any", Any), ("primary", Primary), ("read-write", ReadWrite)];
        let session_attrs = parameters.choice("target_session_attrs", &attrs);
        // Zero means no limit to libpq. A worker that waited for ever would never try another host.
        let seconds = parameters.number("connect_timeout")?.filter(|seconds| *seconds > 0);
        Ok(Self {
            hosts: hosts::read(parameters)?,
            hide_hosts,
            database: parameters.text("dbname")?.unwrap_or(&user).to_owned(),
            user,
            password: parameters.bytes("password").map(|password| password.as_bytes().to_vec().into()),
            password_file: parameters.path("passfile").or_else(|| parameters.in_home(".pgpass")),
            options: parameters.text("options")?.map(str::to_owned),
            application_name: application_name.unwrap_or("hookrail").to_owned(),
            channel_binding: parameters.choice("channel_binding", &bindings)?.unwrap_or(Prefer),
            required_peer: parameters.text("requirepeer")?.map(str::to_owned),
            session_attrs: session_attrs.map_err(|error| anyhow!("{error}, since Hookrail writes"))?.unwrap_or(Any),
            timeout: Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).max(MIN_TIMEOUT_SECONDS).into()),
            keepalive: Keepalive::read(parameters)?,
            tls: TlsSettings::read(parameters)?,
        })
    }

    /// The password file is read for each connection, so a new password needs no restart. The error
    /// says why there is no password, which matters only if the server asks for one.
    pub fn password(&self, host: &Host) -> anyhow::Result<Vec<u8>> {
        if let Some(password) = &self.password {
            return Ok(password.expose_secret().to_vec());
        }
        let file = self.password_file.as_ref().context("there is no password file")?;
        password_file::find(file, [&host.name_in_password_file(), &host.port.to_string(), &self.database, &self.user])
    }
}

fn own_user_name() -> anyhow::Result<String> {
    let user = User::from_uid(geteuid()).ok().flatten();
    user.map(|user| user.name).context("it names no user, and the user of this process has no name")
}
