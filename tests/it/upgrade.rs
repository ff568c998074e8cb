//! Opens the database and the root that the first released format left, and uses every kind of row.
//! The README in `tests/fixtures/format-1` says what they hold.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use rig::signature;

use crate::formats::{arkvory_signature, is_standard};
use crate::support::*;

/// The fixture's URLs are encrypted, so the test has to serve this name and port.
const HOST: &str = "receiver.test";
const PORT: u16 = 14871;

/// The plain timestamps that make a row expire or come due.
const AGING_COLUMNS: [(&str, &str); 6] = [
    ("attempts", "at"),
    ("progress", "next_attempt_at"),
    ("sign_ins", "expires_at"),
    ("subscriptions", "detached_at"),
    ("tokens", "expires_at"),
    ("workers", "alive_at"),
];

static KNOWN: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(&fs::read_to_string(fixture("known.json")).unwrap()).unwrap());

fn fixture(name: &str) -> PathBuf {
    project("tests/fixtures/format-1").join(name)
}

/// The subscriptions whose name ends like this.
fn named(suffix: &str) -> Vec<&'static str> {
    let names = KNOWN["subscriptions"].as_object().unwrap().keys().map(String::as_str);
    let found = Vec::from_iter(names.filter(|name| name.ends_with(suffix)));
    assert!(!found.is_empty(), "the fixture has no subscription *{suffix}");
    found
}

fn id(name: &str) -> &'static str {
    KNOWN["subscriptions"][name]["id"].as_str().unwrap()
}

fn secret(name: &str) -> String {
    format!("whsec_{}", BASE64.encode(format!("fixture secret of {name}")))
}

fn name_of(request: &Request) -> &str {
    request.target[1..].split('?').next().unwrap()
}

#[track_caller]
fn assert_signed(request: &Request, secret: &str) {
    match KNOWN["subscriptions"][name_of(request)]["format"].as_str().unwrap() {
        "standard" => assert!(is_standard(secret, request), "{request:?}"),
        "arkvory" => assert_eq!(request.header("x-arkvory-signature"), arkvory_signature(secret, request)),
        _ => assert_eq!(request.header("x-archyl-signature"), signature::archyl(secret, request.body.as_bytes())),
    }
}

/// Loads the dump as if it had been made just now, with its grants going to `publisher`.
fn restore(database: &Database, publisher: &str) {
    let dump = fs::read_to_string(fixture("dump.sql")).unwrap().replace("TO fixture_app;", &format!("TO {publisher};"));
    let mut psql = Command::new(postgres::program("psql"));
    psql.args(["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--dbname", &database.url()]);
    process::run_with_input(&mut psql, dump.as_bytes()).ok();
    let (sql, made_at) = (database.connect(), KNOWN["madeAt"].as_str().unwrap());
    for (table, column) in AGING_COLUMNS {
        sql.run(&format!("UPDATE hookrail.{table} SET {column} = now() + ({column} - '{made_at}')"));
    }
}

fn copy_root(worker: &Worker, folder: &Path) {
    for entry in fs::read_dir(fixture("root").join(folder)).unwrap().map(Result::unwrap) {
        let name = folder.join(entry.file_name());
        if entry.path().is_dir() {
            copy_root(worker, &name);
        } else {
            let text = fs::read_to_string(entry.path()).unwrap().replace("@ROOT@", worker.root().to_str().unwrap());
            worker.write(name.to_str().unwrap(), text);
        }
    }
}

/// The present version, running on the fixture.
struct Upgraded {
    worker: Worker,
    api: Api,
    /// It goes on refusing the `failing` subscriptions until a test tells it otherwise.
    receiver: Receiver,
    /// The role that the old version let publish.
    publisher: String,
    _dns: Dns,
}

impl Upgraded {
    /// Returns once the old worker's leases are taken over, and the active subscriptions have caught up.
    fn start() -> Self {
        let [a, b, c] = [(); 3].map(|()| rand::random_range(1..255));
        let (address, authority, dns) = (format!("127.{a}.{b}.{c}"), Authority::new(), Dns::start());
        let receiver = Receiver::at(&format!("{address}:{PORT}"), Some(&authority.issue(&[HOST])));
        receiver.answer(|request| Reply::status(if name_of(request).ends_with("failing") { 500 } else { 204 }));
        dns.set(HOST, &[&address]);

        let database = Database::new();
        let publisher = database.create_role();
        restore(&database, &publisher);
        let worker = Worker::on(&database).no_env("HOOKRAIL_SECRET_KEY").no_env("HOOKRAIL_ADMIN_TOKEN");
        copy_root(&worker, Path::new(""));
        let authorities = worker.write("authority.pem", authority.pem());
        let worker = (worker.env("HOOKRAIL_CA_FILE", authorities.display()).env("HOOKRAIL_DNS_SERVER", dns.address))
            .env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback")
            .env("HOOKRAIL_ALERT_AFTER", "1s")
            .start();
        let api = worker.api();
        for name in [named("active"), named("retrying")].concat() {
            api.wait_cursor(id(name), 6);
        }
        Self { worker, api, receiver, publisher, _dns: dns }
    }

    fn accepted(&self, name: &str) -> Vec<Request> {
        let requests = self.receiver.requests().into_iter();
        requests.filter(|request| name_of(request) == name && request.was_accepted()).collect()
    }

    fn sequences(&self, name: &str) -> Vec<u64> {
        self.accepted(name).iter().map(Request::sequence).collect()
    }

    fn changes(&self, repository: &str, after: u64) -> Vec<Value> {
        self.api.items(&format!("/repositories/{repository}/changes?after={after}"))
    }

    fn with_token(&self, name: &str) -> Api {
        self.api.with_token(KNOWN["tokens"][name].as_str().unwrap())
    }
}

#[test]
fn subscriptions_keep_their_settings_and_states_and_the_worker_is_not_held() {
    let Upgraded { worker, api, receiver, .. } = &Upgraded::start();
    assert_eq!(api.items("/subscriptions").len(), named("").len());
    for name in named("") {
        // The inbox has added to every feed.
        let mut moved = vec!["head", "backlog"];
        match name {
            "operator-retrying" => moved.extend(["cursor", "lastSuccessAt", "parked"]),
            _ if name.ends_with("active") => moved.extend(["cursor", "lastSuccessAt"]),
            // The new path of its secret counts as an edit, which is tried at once.
            "file-failing" => moved.extend(["nextAttemptAt", "failures"]),
            _ if name.ends_with("failing") => moved.push("nextAttemptAt"),
            _ => {}
        }
        let shown = api.subscription(id(name));
        for (key, before) in KNOWN["subscriptions"][name].as_object().unwrap() {
            assert!(moved.contains(&key.as_str()) || shown[key] == *before, "{key} was {before} in {shown}");
        }
        assert_eq!(shown["backlog"], if moved.contains(&"cursor") { 0 } else { 5 }, "{name}");
    }
    let may_send = [named("active"), vec!["operator-retrying", "file-failing"]].concat();
    for request in receiver.requests() {
        assert!(may_send.contains(&name_of(&request)), "{request:?}");
    }
    worker.wait_health("ok");
    worker.wait_metric("hookrail_held", &[], 0.0);
    assert_eq!(worker.logged("worker.history_changed"), [Value::Null; 0]);
}

#[test]
fn backlogs_arrive_in_order_and_signed_and_their_alerts_clear() {
    let upgraded = Upgraded::start();
    let Upgraded { worker, api, receiver, .. } = &upgraded;
    receiver.answer_status(204);
    named("failing").into_iter().for_each(|name| _ = api.act(id(name), "retry"));
    [named("paused"), named("disabled")].concat().into_iter().for_each(|name| _ = api.act(id(name), "resume"));
    let file = fs::read_to_string(worker.root().join("config/webhooks/webhooks.json")).unwrap();
    let mut entries = serde_json::from_str::<Value>(&file).unwrap()["webhooks"].as_array().unwrap().clone();
    entries.push(json!({
        "id": "file-detached",
        "repository": "releases",
        "format": "standard",
        "url": format!("https://{HOST}:{PORT}/file-detached"),
        "secretFile": worker.root().join("config/webhooks/file-detached.secret"),
    }));
    worker.declare(&entries);

    for name in [named("failing"), named("paused"), named("disabled"), named("detached")].concat() {
        api.wait_subscription(id(name), json!({"state": "active", "cursor": "6"}));
        let expected: &[u64] = match name {
            "operator-paused" => &[2],
            "operator-disabled" => &[2, 4, 6],
            "tenant-paused" => &[2, 3, 4, 6],
            _ => &[2, 3, 4, 5, 6],
        };
        assert_eq!(upgraded.sequences(name), expected, "{name}");
        for request in upgraded.accepted(name) {
            assert_signed(&request, &secret(name));
            if name.starts_with("operator") {
                assert_eq!(request.target, format!("/{name}?key=sealed"));
                assert_eq!(request.header("x-api-key"), "sealed");
            }
        }
    }
    let batch = upgraded.accepted("operator-paused").remove(0).json();
    assert_eq!(field(batch["data"].as_array().unwrap(), "id"), [2, 3, 4, 5, 6].map(|n| format!("releases:{n}")));

    for name in [named("failing"), named("disabled")].concat() {
        assert_eq!(upgraded.accepted(name)[0].body, KNOWN["refusedBodies"][name], "{name}");
        worker.wait_log_with("webhook.alert_cleared", json!({"subscription": id(name)}));
    }
    assert_eq!(worker.logged("webhook.alert_raised"), [Value::Null; 0]);
}

#[test]
fn both_secrets_sign_during_a_rotation_and_parked_events_are_retried() {
    let upgraded = Upgraded::start();
    let api = &upgraded.api;
    for name in named("active") {
        assert_eq!(field(&api.items(&format!("/subscriptions/{}/parked", id(name))), "sequence"), ["2"]);
        assert_eq!(api.act(id(name), "parked/2/retry")["outcome"], "success");
        api.wait_subscription(id(name), json!({"parked": 0}));
        assert_eq!(upgraded.sequences(name), [4, 5, 6, 2], "{name}");
        let requests = upgraded.accepted(name);
        assert_eq!(requests[3].body, KNOWN["refusedBodies"][name]);
        for request in &requests {
            assert_signed(request, &secret(name));
            assert_signed(request, &secret(&format!("{name}, next")));
        }
    }

    // The old worker was given this command, and never finished it.
    api.wait_subscription("operator-retrying", json!({"parked": 0}));
    let retried = upgraded.accepted("operator-retrying").into_iter().filter(|request| request.sequence() == 2);
    assert_eq!(
        Value::from_iter(retried.map(|request| request.body)),
        json!([KNOWN["refusedBodies"]["operator-retrying"]])
    );
}

#[test]
fn attempts_show_their_responses() {
    let upgraded = Upgraded::start();
    for name in named("") {
        let mut expected = vec![("1", 200)];
        match name.split_once('-').unwrap().1 {
            "active" | "retrying" => expected.extend([("2", 500), ("3", 200)]),
            "failing" => expected.push(("2", 500)),
            "disabled" => expected.push(("2", 410)),
            _ => {}
        }
        let attempts = upgraded.api.attempts(id(name));
        let oldest = attempts.iter().rev().take(expected.len());
        let shown = oldest.map(|attempt| json!([attempt["sequence"], attempt["status"], attempt["response"]]));
        let sent = expected.iter().map(|(sequence, status)| json!([sequence, status, format!("{status} for {name}")]));
        assert_eq!(Vec::from_iter(shown), Vec::from_iter(sent));
    }
}

#[test]
fn old_attempts_are_found_by_event_counted_in_plots_and_sent_again() {
    let upgraded = Upgraded::start();
    let api = &upgraded.api;
    let delivery = |sequence: u64| {
        let details = api.get(&format!("/repositories/releases/events/{sequence}")).expect(200);
        details["deliveries"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["subscription"] == "operator-active")
            .unwrap()
            .clone()
    };
    let [first, second, new] = [1, 2, 4].map(delivery);
    assert_eq!([&first["state"], &second["state"], &new["state"]], ["delivered", "parked", "delivered"]);
    let why = |delivery: &Value| json!([delivery["attempts"][0]["trigger"], delivery["attempts"][0]["format"]]);
    assert_eq!(
        [why(&first), why(&second), why(&new)],
        [json!([null, null]), json!([null, null]), json!(["live", "standard"])]
    );

    let cookie = [("Cookie", KNOWN["cookie"].as_str().unwrap())];
    let page = http::request(upgraded.worker.address(), "GET", "/subscriptions/operator-active", &cookie, b"").unwrap();
    assert_has(&page.body, "5 succeeded");
    assert_has(&page.body, "1 failed");

    assert_eq!(api.post("/subscriptions/operator-active/resend", json!({"sequence": "1"})).expect(200)["status"], 204);
    assert_eq!(delivery(1)["attemptCount"], 2);
}

#[test]
fn feeds_take_in_the_inbox_and_go_on_without_a_jump() {
    let upgraded = Upgraded::start();
    let api = &upgraded.api;
    for repository in ["releases", "customer"] {
        let events = upgraded.changes(repository, 0);
        assert_eq!(field(&events, "sequence"), ["1", "2", "3", "4", "5", "6"]);
        let actions = ["order.created", "order.refused", "order.paid", "order.shipped", "stock.low", "order.closed"];
        assert_eq!(field(&events, "action"), actions);

        let path = format!("/repositories/{repository}/events");
        let paid =
            |order| format!(r#"{{"action":"order.paid","data":{{"order": {order}}},"idempotencyKey":"paid-42"}}"#);
        assert_eq!(api.post(&path, paid(42)).expect(200)["sequence"], "3");
        api.post(&path, paid(43)).refused(409);
    }
    let data = [r#"{"as":  "text"}"#, r#"{"as":  "json"}"#, r#"{"as": "jsonb"}"#];
    upgraded.accepted("tenant-active").iter().zip(data).for_each(|(request, data)| assert_has(&request.body, data));

    api.get("/repositories/trimmed/changes?after=1").refused(410);
    assert_eq!(field(&upgraded.changes("trimmed", 2), "action"), ["kept"]);
    assert_eq!(upgraded.changes("hookrail", 0).len(), 9);
    for (repository, next) in [("releases", 7), ("trimmed", 4), ("erased", 3), ("advanced", 5001), ("new", 1)] {
        assert_eq!(api.publish(repository, "after.upgrade"), next, "{repository}");
    }
    assert_eq!(field(&upgraded.changes("erased", 2), "action"), ["after.upgrade"]);

    // A new subscription must not be given the row, and so the attempts, of an old one.
    let fields = json!({"id": "new", "repository": "new", "url": format!("https://{HOST}:{PORT}/new")});
    assert_eq!(api.post("/subscriptions", fields).expect(201)["cursor"], "1");
    assert_eq!(api.attempts("new"), [Value::Null; 0]);
}

#[test]
fn tokens_keep_their_roles_and_sign_ins_hold() {
    let upgraded = Upgraded::start();
    let statuses = |name| {
        let (api, event) = (upgraded.with_token(name), json!({"action": "a"}));
        [
            api.get("/tokens").status,
            api.post("/repositories/releases/events", &event).status,
            api.post("/repositories/customer/events", &event).status,
            api.get("/subscriptions/operator-paused").status,
            api.post(&format!("/subscriptions/{}/pause", id("tenant-paused")), "").status,
        ]
    };
    assert_eq!(statuses("admin"), [200, 201, 201, 200, 200]);
    assert_eq!(statuses("publish"), [403, 201, 404, 403, 403]);
    assert_eq!(statuses("read"), [403, 403, 403, 200, 403]);
    assert_eq!(statuses("manage"), [403, 403, 403, 404, 200]);
    assert_eq!(statuses("revoked"), [401; 5]);
    assert_eq!(statuses("expired"), [401; 5]);
    assert_eq!(upgraded.api.token.unwrap(), fs::read_to_string(fixture("root/admin.token")).unwrap().trim());

    let address = upgraded.worker.address();
    let home = |cookie: &str| http::request(address, "GET", "/", &[("Cookie", cookie)], b"").unwrap().body;
    assert_has(&home(KNOWN["cookie"].as_str().unwrap()), "operator-failing");
    let link = KNOWN["signInLink"].as_str().unwrap();
    let portal =
        home(visitor::use_link(&upgraded.worker, link).headers.get("set-cookie").unwrap().split(';').next().unwrap());
    assert!(portal.contains(id("tenant-failing")) && !portal.contains("operator-failing"), "{portal}");
    assert_eq!(visitor::use_link(&upgraded.worker, link).status, 403);
}

#[test]
fn the_granted_role_publishes_and_may_do_nothing_else() {
    let upgraded = Upgraded::start();
    let database = upgraded.worker.database();
    let application = Sql::connect(&database.url_as(&upgraded.publisher));
    for kind in ["text", "json", "jsonb"] {
        application.run(&format!("SELECT hookrail.publish('releases', 'as.{kind}', '[1]'::{kind})"));
    }
    upgraded.api.wait_cursor("operator-active", 9);
    let actions = Vec::from_iter(upgraded.accepted("operator-active")[3..].iter().map(Request::action));
    assert_eq!(actions, ["as.text", "as.json", "as.jsonb"]);

    let rights = application.run(
        "SELECT proname FROM pg_proc
         WHERE pronamespace = 'hookrail'::regnamespace AND has_function_privilege(oid, 'EXECUTE')
         UNION ALL SELECT relname FROM pg_class
         WHERE relnamespace = 'hookrail'::regnamespace AND CASE relkind
             WHEN 'S' THEN has_sequence_privilege(oid, 'USAGE, SELECT, UPDATE')
             ELSE has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER') END
         UNION ALL SELECT 'create' WHERE has_schema_privilege('hookrail', 'CREATE') ORDER BY 1",
    );
    assert_eq!(rights.concat(), [["publish"; 3], ["retired_publish"; 3]].concat());
    application.run("SELECT hookrail.publish('releases', 'keyed', key => 'k')");
    assert_has(&application.try_run("SELECT FROM hookrail.events").unwrap_err(), "permission denied");
    let stranger = Sql::connect(&database.url_as(&database.create_role()));
    assert_has(&stranger.try_run("SELECT hookrail.publish('releases', 'a')").unwrap_err(), "permission denied");
}
