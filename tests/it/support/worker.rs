//! A real `hookrail serve` on a scratch root. Its log is kept across restarts, and printed when the
//! test fails.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub use rig::signature::SECRET;
use rig::worker::{Addresses, LOOPBACK_VARIABLES, SUBSCRIPTION_FILE, replace_file, sum_metric};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::api::{Api, with};
use super::dns::Dns;
use super::http::{self, Response};
use super::postgres::Database;
use super::process::{Line, Process, Ran, SCRATCH, Signal, hookrail, record_in, run, scratch, text_of};
use super::receiver::Receiver;
use super::runtime::block_on;
use super::wait::{Journal, eventually, until};

pub const ADMIN_TOKEN: &str = "admin-token-of-the-tests-0123456789abcdef";
pub const SECRET_KEY: &str = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f";

pub struct Worker {
    process: Option<Process>,
    addresses: Option<Addresses>,
    log: Journal<Line>,
    variables: BTreeMap<String, String>,
    flags: BTreeMap<String, String>,
    root: TempDir,
    database: Option<Database>,
}

impl Worker {
    /// A worker with a new database. As with the other constructors, it does not run until [`Self::start`].
    pub fn new() -> Self {
        Self::on(&Database::new())
    }

    pub fn on(database: &Database) -> Self {
        let mut worker = Self::with_private_database();
        worker.database = Some(database.clone());
        worker.env("HOOKRAIL_DATABASE_URL", database.url()).env("HOOKRAIL_SECRET_KEY", SECRET_KEY)
    }

    /// A worker that runs its own PostgreSQL. All its settings are environment variables, which [`Self::env`] and
    /// [`Self::no_env`] change.
    pub fn with_private_database() -> Self {
        static NO_NAMES: LazyLock<Dns> = LazyLock::new(Dns::start);
        let worker = Self {
            process: None,
            addresses: None,
            log: Journal::default(),
            variables: LOOPBACK_VARIABLES.map(|(name, value)| (name.into(), value.into())).into(),
            flags: BTreeMap::new(),
            root: scratch(),
            database: None,
        };
        worker.env("HOOKRAIL_ADMIN_TOKEN", ADMIN_TOKEN).env("HOOKRAIL_DNS_SERVER", NO_NAMES.address)
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.insert(name.into(), value.to_string());
        self
    }

    pub fn no_env(mut self, name: &str) -> Self {
        self.variables.remove(name);
        self
    }

    pub fn flag(mut self, name: &str, value: impl ToString) -> Self {
        self.flags.insert(name.into(), value.to_string());
        self
    }

    /// Turns on the worker's crash points, which [`Self::crash`] needs.
    pub fn fragile(self) -> Self {
        let folder = self.root().join("crash");
        self.env("HOOKRAIL_CRASH_DIR", folder.display())
    }

    /// Makes an actor panic at one of its crash points: `"once"`, or `"always"` until the file is removed.
    pub fn crash(&self, point: &str, how_often: &str) -> PathBuf {
        self.write(&format!("crash/{point}"), how_often)
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn database(&self) -> &Database {
        self.database.as_ref().expect("its database is not private")
    }

    /// Replaces a file below the root in one step, and returns its path.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        replace_file(self.root(), name, contents.as_ref()).unwrap()
    }

    /// An entry for the subscription file that retries quickly, unless `fields` says otherwise.
    pub fn entry(&self, id: &str, repository: &str, receiver: &Receiver, fields: Value) -> Value {
        let (secret, retry) = (self.write("secret", SECRET), json!({"first": "50ms", "max": "200ms"}));
        with(
            json!({"id": id, "repository": repository, "url": receiver.url(), "secretFile": secret, "retry": retry}),
            fields,
        )
    }

    /// Writes the subscription file.
    pub fn declare(&self, entries: &[Value]) -> PathBuf {
        self.write(SUBSCRIPTION_FILE, format!("{:#}\n", json!({"webhooks": entries})))
    }

    /// A command for the binary, with this worker's root and variables.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = hookrail();
        command.envs(&self.variables).env("HOOKRAIL_ROOT", self.root()).args(arguments);
        command
    }

    #[track_caller]
    pub fn cli(&self, arguments: &[&str]) -> Ran {
        run(&mut self.command(arguments))
    }

    /// `hookrail serve`, as [`Self::launch`] runs it.
    pub fn serve(&self) -> Command {
        let mut command = self.command(&["serve"]);
        command.args(self.flags.iter().flat_map(|(name, value)| [name, value]));
        command
    }

    #[track_caller]
    pub fn start(mut self) -> Self {
        self.launch();
        self
    }

    /// Starts the worker, or starts it again, and waits until it listens. Its ports are new each time.
    #[track_caller]
    pub fn launch(&mut self) {
        self.launch_with(&mut self.serve());
    }

    #[track_caller]
    pub fn launch_with(&mut self, command: &mut Command) {
        assert!(self.process.is_none(), "it is running already");
        let (process, addresses) = block_on(rig::worker::start(&SCRATCH, command, None, record_in(&self.log)));
        (self.process, self.addresses) = (Some(Process { process, output: self.log.clone() }), Some(addresses));
    }

    /// Starts the worker, asserts that it exits with code 1, and returns the reason that it logged.
    #[track_caller]
    pub fn refuses_to_start(&self) -> String {
        let output = run(&mut self.serve()).fails(1);
        let mut lines = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let line = lines.find(|line| line["code"] == "worker.unavailable");
        line.unwrap_or_else(|| panic!("no worker.unavailable in {output}"))["reason"].as_str().unwrap().to_owned()
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(Process::is_running)
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("it is running").id()
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().expect("it is running").signal(signal);
    }

    /// Sends SIGTERM, and asserts that the worker exits with code 0.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::SIGTERM);
        assert_eq!(self.wait_exit(), Some(0));
    }

    #[track_caller]
    pub fn wait_exit(&mut self) -> Option<i32> {
        self.process.take().expect("it was running").wait().code()
    }

    /// Ends the worker with SIGKILL.
    pub fn kill(&mut self) {
        self.process.take().expect("it is running");
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.stop();
        self.launch();
    }

    pub fn address(&self) -> SocketAddr {
        self.addresses.expect("it has started").api
    }

    pub fn metrics_address(&self) -> SocketAddr {
        self.addresses.expect("it has started").metrics
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// The API with the admin token. It works until the next restart, which changes the port.
    pub fn api(&self) -> Api {
        let made = || fs::read_to_string(self.root().join("admin.token")).unwrap().trim().to_owned();
        let token = self.variables.get("HOOKRAIL_ADMIN_TOKEN").cloned().unwrap_or_else(made);
        Api { address: self.address(), token: Some(token) }
    }

    #[track_caller]
    pub fn health(&self) -> Response {
        http::get(self.address(), "/healthz")
    }

    #[track_caller]
    pub fn wait_health(&self, status: &str) -> Value {
        eventually(&format!("health {status}"), || Some(self.health().json()).filter(|seen| seen["status"] == status))
    }

    #[track_caller]
    pub fn metrics(&self) -> String {
        let answer = http::get(self.metrics_address(), "/metrics");
        assert_eq!(answer.status, 200, "{}", answer.body);
        answer.body
    }

    /// The sum of the series that have this name and at least these labels.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        sum_metric(&self.metrics(), name, labels)
    }

    #[track_caller]
    pub fn wait_metric(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        until(&format!("{name}{labels:?} to be {value}"), || self.metric(name, labels) == Some(value));
    }

    /// The most memory that the worker has had resident, in MiB.
    pub fn peak_memory(&self) -> u64 {
        rig::procfs::peak_memory(self.pid()).unwrap() as u64
    }

    pub fn log_text(&self) -> String {
        text_of(&self.log)
    }

    /// The log lines so far that have this code.
    pub fn logged(&self, code: &str) -> Vec<Value> {
        self.log.entries().iter().filter(|line| line.json["code"] == code).map(|line| line.json.clone()).collect()
    }

    #[track_caller]
    pub fn wait_log(&self, code: &str) -> Value {
        self.wait_logs(code, json!({}), 1).remove(0)
    }

    /// Waits for the first log line with this code and all these fields.
    #[track_caller]
    pub fn wait_log_with(&self, code: &str, fields: Value) -> Value {
        self.wait_logs(code, fields, 1).remove(0)
    }

    /// Waits for the first `count` log lines with this code and all these fields.
    #[track_caller]
    pub fn wait_logs(&self, code: &str, fields: Value, count: usize) -> Vec<Value> {
        let fields = with(fields, json!({"code": code}));
        let wanted = |line: &&Value| fields.as_object().unwrap().iter().all(|(name, value)| &line[name] == value);
        let found = self.log.wait(|lines| {
            let found: Vec<_> = lines.iter().map(|line| &line.json).filter(wanted).take(count).collect();
            (found.len() == count).then(|| found.into_iter().cloned().collect())
        });
        found.unwrap_or_else(|| panic!("gave up waiting for {count} of {fields} in the log"))
    }

    /// Waits until the worker has started a subscription for the first time. Later events are sure to be sent.
    #[track_caller]
    pub fn wait_started(&self, id: &str) -> Value {
        self.wait_log_with("webhook.started", json!({"subscription": id}))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let text = self.log_text();
            let lines: Vec<_> = text.lines().collect();
            let last = lines[lines.len().saturating_sub(80)..].join("\n");
            eprintln!("--- the end of the log of the worker on {}\n{last}", self.root().display());
        } else if self.database.is_none() && self.is_running() {
            // Its PostgreSQL must be gone before the root is removed.
            self.stop();
        }
    }
}
