//! One `hookrail serve` process, and what its log has said.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;

use anyhow::{Context, bail, ensure};
use nix::sys::signal::Signal;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Child;

use super::api::Api;
use super::postgres::Database;
use super::scratch::{self, Scratch};
use super::{PATIENCE, signature, wait_until};

/// All that stays the same when a worker is started again.
pub struct Site {
    pub binary: PathBuf,
    pub scratch: Rc<Scratch>,
    pub name: String,
    pub database: Database,
    /// The admin token, and the secret key too.
    pub token: String,
    /// Further flags for `serve`.
    pub flags: Vec<String>,
}

#[derive(Default)]
pub struct Log {
    listen: Option<SocketAddr>,
    pub metrics_listen: Option<SocketAddr>,
    last_line: String,
    pub lines: u64,
    pub running: HashSet<String>,
    /// The subscription of each `webhook.started`, in order.
    pub started: Vec<String>,
    /// The lines that report a panic.
    pub crashes: Vec<String>,
}

/// A log that can be read while something else holds its worker.
#[derive(Clone, Default)]
pub struct SharedLog(Arc<Mutex<Log>>);

impl SharedLog {
    pub fn lock(&self) -> MutexGuard<'_, Log> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Worker {
    process: Child,
    reader: JoinHandle<()>,
    pub log: SharedLog,
    pub api: Api,
}

impl Site {
    /// Replaces the subscription file, giving every entry the lab's secret.
    pub fn declare(&self, mut entries: Vec<Value>) -> anyhow::Result<()> {
        let secret = self.scratch.path("secret");
        if !secret.exists() {
            std::fs::write(&secret, signature::secret())?;
        }
        entries.iter_mut().for_each(|entry| entry["secretFile"] = json!(secret));
        let folder = self.scratch.path(&self.name).join("config/webhooks");
        std::fs::create_dir_all(&folder)?;
        std::fs::write(folder.join("draft"), json!({ "webhooks": entries }).to_string())?;
        Ok(std::fs::rename(folder.join("draft"), folder.join("webhooks.json"))?)
    }

    pub async fn start(&self) -> anyhow::Result<Worker> {
        let (output, input) = std::io::pipe()?;
        let mut file = BufWriter::new(self.scratch.log(&self.name)?);
        let mut process = (self.scratch.command(&self.binary))
            .args(["serve", "--listen=127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--allow-private=loopback"])
            .args(&self.flags)
            .arg("--root")
            .arg(self.scratch.path(&self.name))
            .env("HOOKRAIL_DATABASE_URL", self.database.url())
            .envs([("HOOKRAIL_ADMIN_TOKEN", &self.token), ("HOOKRAIL_SECRET_KEY", &self.token)])
            .stdout(input.try_clone()?)
            .stderr(input)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {}", self.binary.display()))?;

        let log = SharedLog::default();
        let shared = log.clone();
        let reader = std::thread::spawn(move || {
            let mut output = BufReader::with_capacity(64 << 10, output);
            while let Some(Ok(line)) = (&mut output).lines().next() {
                _ = writeln!(file, "{line}");
                // A burst of lines takes few writes, and the file is still complete whenever the worker is quiet.
                if output.buffer().is_empty() {
                    _ = file.flush();
                }
                shared.lock().read(line);
            }
        });
        wait_until("a worker to start", async || Ok(log.lock().listen.is_some() || reader.is_finished())).await?;
        let listen = log.lock().listen;
        let Some(listen) = listen else {
            let status = process.wait().await?;
            bail!("{} did not start ({status}): {}", self.name, log.lock().last_line);
        };
        Ok(Worker { process, reader, log, api: Api::new(listen, &self.token) })
    }
}

/// The fields of a log line that the lab uses. They are borrowed, so that reading keeps up with a large start.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogFields<'a> {
    code: Option<&'a str>,
    subscription: Option<&'a str>,
    listen: Option<&'a str>,
    metrics_listen: Option<&'a str>,
}

impl Log {
    fn read(&mut self, line: String) {
        let fields: LogFields = serde_json::from_str(&line).unwrap_or_default();
        let subscription = fields.subscription.unwrap_or_default();
        match fields.code {
            Some("worker.started") => {
                let address = |text: Option<&str>| text?.parse().ok();
                (self.listen, self.metrics_listen) = (address(fields.listen), address(fields.metrics_listen));
            }
            Some("webhook.started") => {
                self.running.insert(subscription.to_owned());
                self.started.push(subscription.to_owned());
            }
            Some("webhook.stopped") => _ = self.running.remove(subscription),
            _ if line.contains("panicked") => self.crashes.push(line.clone()),
            Some("webhook.restarted") => self.crashes.push(line.clone()),
            _ => {}
        }
        self.lines += 1;
        self.last_line = line;
    }
}

impl Worker {
    pub fn id(&self) -> anyhow::Result<u32> {
        self.process.id().context("the worker has ended")
    }

    pub fn log(&self) -> MutexGuard<'_, Log> {
        self.log.lock()
    }

    pub fn signal(&mut self, signal: Signal) -> anyhow::Result<()> {
        if let Some(status) = self.process.try_wait()? {
            bail!("a worker ended by itself ({status}): {}", self.log().last_line);
        }
        scratch::signal(&self.process, signal)
    }

    /// Returns once the process is gone and its whole log is read.
    pub async fn end(&mut self, signal: Signal) -> anyhow::Result<ExitStatus> {
        self.signal(signal)?;
        let status = tokio::time::timeout(PATIENCE, self.process.wait()).await.context("a worker did not stop")??;
        wait_until("the end of a worker's log", async || Ok(self.reader.is_finished())).await?;
        Ok(status)
    }

    /// Ends it, and fails if an actor has crashed or SIGTERM did not give exit code 0.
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

/// Workers run in another folder, so a relative path would not do.
pub fn find_binary(path: &str) -> std::io::Result<PathBuf> {
    Path::new(path).canonicalize()
}
