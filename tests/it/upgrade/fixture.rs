//! A database and a root that a released version left, and a worker of the present version that runs on them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::support::*;

/// The fixtures' URLs are encrypted, so the test has to serve this name and port.
pub const HOST: &str = "receiver.test";
pub const PORT: u16 = 14871;

/// The plain timestamps that make a row expire or come due, each with the formats that have it.
const AGING_COLUMNS: [(&str, &str, &[u32]); 9] = [
    ("attempts", "at", &[1, 2]),
    ("progress", "next_attempt_at", &[1, 2]),
    ("sign_ins", "expires_at", &[1, 2]),
    ("subscriptions", "detached_at", &[1, 2]),
    ("tokens", "expires_at", &[1, 2]),
    ("workers", "alive_at", &[1]),
    ("lagging", "next_attempt_at", &[2]),
    ("reports", "noted_at", &[2]),
    ("resends", "next_attempt_at", &[2]),
];

pub static FORMAT_1: LazyLock<Fixture> = LazyLock::new(|| Fixture::read(1));
pub static FORMAT_2: LazyLock<Fixture> = LazyLock::new(|| Fixture::read(2));

pub struct Fixture {
    pub format: u32,
    pub folder: PathBuf,
    pub known: Value,
}

impl Fixture {
    fn read(format: u32) -> Self {
        let folder = project(&format!("tests/fixtures/format-{format}"));
        let known = serde_json::from_str(&fs::read_to_string(folder.join("known.json")).unwrap()).unwrap();
        Self { format, folder, known }
    }

    /// The subscriptions that every fixture has, and whose name ends like this.
    pub fn named(&self, suffix: &str) -> Vec<&str> {
        let names = self.known["subscriptions"].as_object().unwrap().keys().map(String::as_str);
        let found = Vec::from_iter(names.filter(|name| name.ends_with(suffix)));
        assert!(!found.is_empty(), "the fixture has no subscription *{suffix}");
        found
    }

    /// The names of the subscriptions that use what format 1 did not have.
    pub fn others(&self) -> Vec<&str> {
        self.known["otherSubscriptions"].as_object().into_iter().flatten().map(|(name, _)| name.as_str()).collect()
    }

    pub fn id(&self, name: &str) -> &str {
        self.known["subscriptions"][name]["id"].as_str().unwrap()
    }

    /// Loads the dump as if it had been made just now, with its grants going to `publisher`.
    pub fn restore(&self, database: &Database, publisher: &str) {
        let dump = fs::read_to_string(self.folder.join("dump.sql")).unwrap();
        let dump = dump.replace("TO fixture_app;", &format!("TO {publisher};"));
        let mut psql = Command::new(postgres::program("psql"));
        psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--dbname", &database.url()]);
        process::run_with_input(&mut psql, dump.as_bytes()).ok();
        let (sql, made_at) = (database.connect(), self.known["madeAt"].as_str().unwrap());
        for (table, column, _) in AGING_COLUMNS.iter().filter(|(.., formats)| formats.contains(&self.format)) {
            sql.run(&format!("UPDATE hookrail.{table} SET {column} = now() + ({column} - '{made_at}')"));
        }
    }

    /// From format 2 on, a database records its identity, and a dump of it counts as restored. The old version's own
    /// function records the new identity, as if that version had always run here.
    pub fn pretend_it_never_moved(&self, database: &Database) {
        if self.format >= 2 {
            database.connect().run("SELECT hookrail.stamp((SELECT installation FROM hookrail.meta), false)");
        }
    }

    fn copy_root(&self, worker: &Worker, folder: &Path) {
        for entry in fs::read_dir(self.folder.join("root").join(folder)).unwrap().map(Result::unwrap) {
            let name = folder.join(entry.file_name());
            if entry.path().is_dir() {
                self.copy_root(worker, &name);
            } else {
                let text = fs::read_to_string(entry.path()).unwrap().replace("@ROOT@", worker.root().to_str().unwrap());
                worker.write(name.to_str().unwrap(), text);
            }
        }
    }
}

pub fn secret(name: &str) -> String {
    format!("whsec_{}", BASE64.encode(format!("fixture secret of {name}")))
}

pub fn name_of(request: &Request) -> &str {
    request.target[1..].split('?').next().unwrap()
}

/// The present version, running on a fixture.
pub struct Upgraded {
    fixture: &'static Fixture,
    pub worker: Worker,
    pub api: Api,
    /// It goes on refusing the `failing` subscriptions until a test tells it otherwise.
    pub receiver: Receiver,
    /// The role that the old version let publish.
    pub publisher: String,
    _dns: Dns,
}

impl Upgraded {
    /// Returns once the old worker's leases are taken over, and the active subscriptions have caught up.
    pub fn start(fixture: &'static Fixture) -> Self {
        let upgraded = Self::start_after(fixture, |worker| {
            fixture.pretend_it_never_moved(worker.database());
            worker
        });
        for name in [fixture.named("active"), fixture.named("retrying")].concat() {
            upgraded.api.wait_cursor(fixture.id(name), 6);
        }
        upgraded
    }

    /// Loads the fixture, lets `prepare` change the worker or its database, and starts the worker.
    pub fn start_after(fixture: &'static Fixture, prepare: impl FnOnce(Worker) -> Worker) -> Self {
        let [a, b, c] = [(); 3].map(|()| rand::random_range(1..255));
        let (address, authority, dns) = (format!("127.{a}.{b}.{c}"), Authority::new(), Dns::start());
        let receiver = Receiver::at(&format!("{address}:{PORT}"), Some(&authority.issue(&[HOST])));
        receiver.answer(|request| match name_of(request) {
            "token" => Reply::new(200, &[], r#"{"access_token":"issued"}"#),
            name if name.ends_with("failing") => Reply::status(500),
            _ => Reply::status(204),
        });
        dns.set(HOST, &[&address]);

        let database = Database::new();
        let publisher = database.create_role();
        fixture.restore(&database, &publisher);
        let worker = Worker::on(&database).no_env("HOOKRAIL_SECRET_KEY").no_env("HOOKRAIL_ADMIN_TOKEN");
        fixture.copy_root(&worker, Path::new(""));
        let authorities = worker.write("authority.pem", authority.pem());
        let worker = (worker.env("HOOKRAIL_CA_FILE", authorities.display()).env("HOOKRAIL_DNS_SERVER", dns.address))
            .env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback")
            .env("HOOKRAIL_ALERT_AFTER", "1s");
        let worker = prepare(worker).start();
        let api = worker.api();
        Self { fixture, worker, api, receiver, publisher, _dns: dns }
    }

    pub fn accepted(&self, name: &str) -> Vec<Request> {
        let requests = self.receiver.requests().into_iter();
        requests.filter(|request| name_of(request) == name && request.was_accepted()).collect()
    }

    pub fn sequences(&self, name: &str) -> Vec<u64> {
        self.accepted(name).iter().map(Request::sequence).collect()
    }

    pub fn changes(&self, repository: &str, after: u64) -> Vec<Value> {
        self.api.items(&format!("/repositories/{repository}/changes?after={after}"))
    }

    pub fn with_token(&self, name: &str) -> Api {
        self.api.with_token(self.fixture.known["tokens"][name].as_str().unwrap())
    }
}
