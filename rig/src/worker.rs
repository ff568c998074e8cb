//! Setting up and starting `hookrail serve`, and reading its metrics.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::process::Process;
use crate::scratch::Scratch;

/// The variables that make a worker listen on free loopback ports, and let it deliver to loopback.
pub const LOOPBACK_VARIABLES: [(&str, &str); 3] = [
    ("HOOKRAIL_LISTEN", "127.0.0.1:0"),
    ("HOOKRAIL_METRICS_LISTEN", "127.0.0.1:0"),
    ("HOOKRAIL_ALLOW_PRIVATE", "loopback"),
];

/// Where the subscription file is, below a worker's root.
pub const SUBSCRIPTION_FILE: &str = "config/webhooks/webhooks.json";

/// Where a worker listens, according to its `worker.started` log line.
#[derive(Clone, Copy)]
pub struct Addresses {
    pub api: SocketAddr,
    pub metrics: SocketAddr,
}

/// Runs `command`, which must start `hookrail serve`, and waits until the worker listens. Every line of its log goes
/// to `on_line`, and to `log_file`.
pub async fn start(
    scratch: &Scratch,
    command: &mut Command,
    log_file: Option<File>,
    mut on_line: impl FnMut(String) + Send + 'static,
) -> anyhow::Result<(Process, Addresses)> {
    let mut addresses = None;
    Process::start_until_ready(scratch, command, log_file, move |line| {
        addresses = addresses.or_else(|| addresses_in(&line));
        on_line(line);
        addresses
    })
    .await
}

fn addresses_in(line: &str) -> Option<Addresses> {
    // The search for the code saves parsing the many lines that a worker may log before it.
    let fields: Value = serde_json::from_str(line.contains("\"worker.started\"").then_some(line)?).ok()?;
    let address = |name| fields[name].as_str()?.parse().ok();
    Some(Addresses { api: address("listen")?, metrics: address("metricsListen")? })
}

/// Replaces a file below a worker's root atomically, so that the worker never reads half of it. Returns its path.
pub fn replace_file(root: &Path, name: &str, contents: &[u8]) -> io::Result<PathBuf> {
    let (path, draft) = (root.join(name), root.join("draft"));
    fs::create_dir_all(path.parent().unwrap_or(root))?;
    fs::write(&draft, contents)?;
    fs::rename(draft, &path).map(|()| path)
}

/// Sums the series in the text of `/metrics` that have this name and at least these labels. Returns `None` if there
/// is no such series, or if one has no number.
pub fn sum_metric(text: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let named = text.lines().filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])));
    let labelled = named.filter(|line| labels.iter().all(|(key, value)| line.contains(&format!("{key}={value:?}"))));
    labelled.map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).reduce(|sum, value| Some(sum? + value?))?
}
