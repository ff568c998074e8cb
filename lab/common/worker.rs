//! A `hookrail serve` process, and a summary of its log.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use anyhow::{Context, bail, ensure};
use rig::process::{Process, Signal};
use rig::scratch::Scratch;
use rig::signature::SECRET;
use rig::worker::{LOOPBACK_VARIABLES, SUBSCRIPTION_FILE, replace_file};
use serde::Deserialize;
use serde_json::{Value, json};

use super::api::Api;
use super::database::Database;

/// Everything about a worker that stays the same when it is restarted.
pub struct WorkerConfig {
    pub binary: PathBuf,
    pub scratch: Arc<Scratch>,
    /// The name of the worker's root folder and of its log file.
    pub name: String,
    pub database: Database,
    /// The admin token, which also serves as the secret key.
    pub token: String,
    /// Further flags for `serve`.
    pub flags: Vec<String>,
}

#[derive(Default)]
pub struct Log {
    last_line: String,
    pub lines: u64,
    /// The ids of the subscriptions that the worker runs now.
    pub running: HashSet<String>,
    /// The lines that report a panic.
    pub crashes: Vec<String>,
    /// Each time that the worker found a jump of the sequences, with the subscriptions that it ran then.
    pub rejoins: Vec<(Instant, HashSet<String>)>,
}

/// A handle on a worker's log, which can be read while another task has borrowed the worker.
#[derive(Clone, Default)]
pub struct SharedLog(Arc<Mutex<Log>>);

impl SharedLog {
    pub fn lock(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Worker {
    process: Process,
    pub log: SharedLog,
    pub api: Api,
    pub metrics: SocketAddr,
}

impl WorkerConfig {
    /// Replaces the subscription file. Every entry signs with [`SECRET`].
    pub fn declare(&self, mut entries: Vec<Value>) -> anyhow::Result<()> {
        let secret = self.root().join("secret");
        if !secret.exists() {
            replace_file(&self.root(), "secret", SECRET.as_bytes())?;
        }
        entries.iter_mut().for_each(|entry| entry["secretFile"] = json!(secret));
        replace_file(&self.root(), SUBSCRIPTION_FILE, json!({ "webhooks": entries }).to_string().as_bytes())?;
        Ok(())
    }

    /// Leaves the worker with nothing that it has stored, like a new container.
    pub fn remove_root(&self) -> std::io::Result<()> {
        std::fs::remove_dir_all(self.root())
    }

    fn root(&self) -> PathBuf {
        self.scratch.folder().join(&self.name)
    }

    /// A command for the binary, with this worker's root and database and none of the user's settings.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).current_dir(self.scratch.folder()).env_clear();
        command.env("HOOKRAIL_ROOT", self.root()).env("HOOKRAIL_DATABASE_URL", self.database.url());
        command
    }

    pub async fn start(&self) -> anyhow::Result<Worker> {
        let mut serve = self.command(&["serve"]);
        serve.args(&self.flags).envs(LOOPBACK_VARIABLES);
        serve.envs([("HOOKRAIL_ADMIN_TOKEN", &self.token), ("HOOKRAIL_SECRET_KEY", &self.token)]);
        let (log, log_file) = (SharedLog::default(), self.scratch.log_file(&self.name)?);
        let shared = log.clone();
        let started = rig::worker::start(&self.scratch, &mut serve, log_file, move |line| shared.lock().read(line));
        let (process, addresses) = started.await.with_context(|| format!("cannot start {}", self.name))?;
        Ok(Worker { process, log, api: Api::new(addresses.api, &self.token), metrics: addresses.metrics })
    }
}

/// The fields of a log line that the lab uses. They are borrowed, so that reading keeps up when a worker starts 100,000
/// subscriptions.
#[derive(Default, Deserialize)]
struct LogFields<'a> {
    code: Option<&'a str>,
    subscription: Option<&'a str>,
}

impl Log {
    fn read(&mut self, line: String) {
        let fields: LogFields = serde_json::from_str(&line).unwrap_or_default();
        let subscription = fields.subscription.unwrap_or_default();
        match fields.code {
            Some("webhook.started") => _ = self.running.insert(subscription.to_owned()),
            Some("webhook.stopped") => _ = self.running.remove(subscription),
            Some("worker.history_changed") => self.rejoins.push((Instant::now(), self.running.clone())),
            _ if line.contains("panicked") => self.crashes.push(line.clone()),
            Some("webhook.restarted") => self.crashes.push(line.clone()),
            _ => {}
        }
        self.lines += 1;
        self.last_line = line;
    }
}

impl Worker {
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock()
    }

    pub fn signal(&mut self, signal: Signal) -> anyhow::Result<()> {
        if let Some(status) = self.process.exit_status()? {
            bail!("a worker ended by itself ({status}): {}", self.log().last_line);
        }
        self.process.signal(signal)
    }

    /// Sends the signal, and waits until the process has ended and its whole log has been read.
    pub async fn end(&mut self, signal: Signal) -> anyhow::Result<ExitStatus> {
        self.signal(signal)?;
        self.process.wait().await.context("a worker did not stop")
    }

    /// Like [`Self::end`], but fails if an actor has crashed, or if SIGTERM did not give exit code 0.
    pub async fn end_cleanly(&mut self, signal: Signal) -> anyhow::Result<()> {
        let status = self.end(signal).await?;
        ensure!(signal == Signal::SIGKILL || status.success(), "a worker stopped with {status}");
        let crashes = &self.log().crashes;
        ensure!(crashes.is_empty(), "an actor crashed: {}", crashes.join("\n"));
        Ok(())
    }
}

pub fn new_token() -> String {
    hex::encode(rand::random::<[u8; 32]>())
}

/// Makes the path of a binary absolute, because workers run in another folder.
pub fn find_binary(path: &str) -> std::io::Result<PathBuf> {
    Path::new(path).canonicalize()
}
