//! The Kubernetes manifest and the Grafana dashboard in `config/`, against real workers.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::postgres::free_port;
use crate::support::worker::{ADMIN_TOKEN, SECRET_KEY};
use crate::support::*;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

#[track_caller]
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

fn manifest() -> Vec<Value> {
    const TO_JSON: &str = "import json, sys, yaml; print(json.dumps(list(yaml.safe_load_all(open(sys.argv[1])))))";
    // A distribution's PyYAML is installed only for its own Python, which need not be the first on PATH.
    let convert = r#"python3 "$@" || /usr/bin/python3 "$@""#;
    let json =
        run(Command::new("sh").args(["-c", convert, "sh", "-c", TO_JSON]).arg(project("config/kubernetes.yaml")));
    serde_json::from_str(&json.ok()).unwrap()
}

fn pod_template() -> Value {
    manifest().into_iter().find(|object| object["kind"] == "Deployment").unwrap()["spec"]["template"].take()
}

/// The manifest's container, with its paths moved below a scratch directory and its ports to loopback.
struct Pod {
    container: Value,
    variables: BTreeMap<String, String>,
    /// By the name of the container's port.
    addresses: BTreeMap<String, SocketAddr>,
    _file_system: TempDir,
}

impl Pod {
    fn new(database: &Database) -> Self {
        let (spec, file_system) = (pod_template()["spec"].take(), scratch());
        let container = spec["containers"][0].clone();
        let inside = |path: &str| format!("{}{path}", file_system.path().display());
        let (mount, volume) = (&container["volumeMounts"][0], &spec["volumes"][0]);
        assert_eq!(mount["name"], volume["name"]);
        mount_secret(Path::new(&inside(text(&mount["mountPath"]))), &volume["secret"], database);

        let (mut variables, mut addresses) = (BTreeMap::new(), BTreeMap::new());
        for variable in items(&container["env"]) {
            let value = text(&variable["value"]);
            let value = match value.parse::<SocketAddr>() {
                Ok(listen) => {
                    assert!(listen.ip().is_unspecified(), "the kubelet cannot reach {listen}");
                    let port = items(&container["ports"]).find(|port| port["containerPort"] == listen.port()).unwrap();
                    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
                    addresses.insert(text(&port["name"]).to_owned(), address);
                    address.to_string()
                }
                Err(_) if value.starts_with('/') => inside(value),
                Err(_) => value.to_owned(),
            };
            variables.insert(text(&variable["name"]).to_owned(), value);
        }
        fs::create_dir_all(&variables["HOOKRAIL_ROOT"]).unwrap();
        variables.insert("HOOKRAIL_ALLOW_PRIVATE".into(), "loopback".into());
        Self { container, variables, addresses, _file_system: file_system }
    }

    /// As `kubectl exec` would run it.
    fn command<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = hookrail();
        command.envs(&self.variables).args(arguments);
        command
    }

    fn start(&self) -> Process {
        Process::start(&mut self.command(items(&self.container["args"]).map(text)))
    }

    fn passes(&self, probe: &str) -> bool {
        let probe = &self.container[probe]["httpGet"];
        let response = http::request(self.addresses[text(&probe["port"])], "GET", text(&probe["path"]), &[], b"");
        response.is_ok_and(|response| (200..400).contains(&response.status))
    }
}

/// Writes the entries that docs/deployment.md creates, behind symbolic links as the kubelet does.
fn mount_secret(directory: &Path, volume: &Value, database: &Database) {
    let manual = fs::read_to_string(project("docs/deployment.md")).unwrap();
    assert_has(&manual, &format!("kubectl create secret generic {} ", text(&volume["secretName"])));
    fs::create_dir_all(directory.join("..data")).unwrap();
    for (name, value) in [("database-url", &*database.url()), ("admin-token", ADMIN_TOKEN), ("secret-key", SECRET_KEY)]
    {
        assert_has(&manual, &format!("--from-file={name}="));
        let file = directory.join("..data").join(name);
        fs::write(&file, format!("{value}\n")).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(volume["defaultMode"].as_u64().unwrap() as u32)).unwrap();
        symlink(format!("..data/{name}"), directory.join(name)).unwrap();
    }
}

#[test]
fn the_manifest_s_objects_agree_with_each_other_and_with_the_image() {
    let (objects, template) = (manifest(), pod_template());
    let (pod, container) = (&template["spec"], &template["spec"]["containers"][0]);
    for object in &objects {
        let selector = &object["spec"]["selector"];
        assert_eq!(selector.get("matchLabels").unwrap_or(selector), &template["metadata"]["labels"], "{object}");
        for port in items(&object["spec"]["ports"]) {
            assert!(items(&container["ports"]).any(|ours| ours["name"] == port["targetPort"]), "{port}");
        }
    }
    let user = &pod["securityContext"];
    let dockerfile = fs::read_to_string(project("Dockerfile")).unwrap();
    assert_has(&dockerfile, &format!("USER {}:{}\n", user["runAsUser"], user["runAsGroup"]));
    // The Secret's files belong to root and to `fsGroup`.
    assert!(user["fsGroup"].is_u64() && pod["volumes"][0]["secret"]["defaultMode"] == 0o440);

    let pre_stop: u64 = text(&container["lifecycle"]["preStop"]["exec"]["command"][1]).parse().unwrap();
    let for_the_worker = pod["terminationGracePeriodSeconds"].as_u64().unwrap() - pre_stop;
    assert_has(&fs::read_to_string(project("docs/deployment.md")).unwrap(), &format!("allow {for_the_worker} s"));
}

#[test]
fn the_manifest_s_pods_deliver_outlive_a_database_outage_and_stop_without_a_repeat() {
    let (mut cluster, receiver) = (Cluster::start(), Receiver::start());
    let database = cluster.database();
    let pods = [Pod::new(&database), Pod::new(&database)];
    let mut workers = pods.each_ref().map(Pod::start);
    let all_pass = |probe| pods.iter().all(|pod| pod.passes(probe));
    until("the pods to start", || all_pass("startupProbe") && all_pass("readinessProbe"));

    let apis = pods.each_ref().map(|pod| Api { address: pod.addresses["http"], token: Some(ADMIN_TOKEN.into()) });
    apis[0].subscribe("hook", "releases", &receiver, json!({}));
    run(&mut pods[1].command(["publish", "releases", "--action", "a"])).ok();
    apis[1].wait_cursor("hook", 1);
    assert_has(&http::get(pods[0].addresses["metrics"], "/metrics").body, "hookrail_database_up 1");

    cluster.stop();
    until("the pods to be unready", || {
        assert!(all_pass("livenessProbe"));
        pods.iter().all(|pod| !pod.passes("readinessProbe"))
    });
    assert!(all_pass("livenessProbe"));
    cluster.resume();
    until("the pods to be ready again", || all_pass("readinessProbe"));

    // Both are replaced while a request is in flight.
    let gate = receiver.hold(204);
    eventually("a publish", || {
        let event = json!({"action": "a", "idempotencyKey": "2"});
        (apis[0].post("/repositories/releases/events", event).status < 300).then_some(())
    });
    receiver.wait(2);
    workers.iter().for_each(|worker| worker.signal(Signal::SIGTERM));
    until("the API to close", || pods.iter().all(|pod| TcpStream::connect(pod.addresses["http"]).is_err()));
    gate.open();
    assert!(workers.iter_mut().all(|worker| worker.wait().success()));
    let successor = Pod::new(&database);
    let _worker = successor.start();
    until("the new pod to be ready", || successor.passes("readinessProbe"));
    run(&mut successor.command(["publish", "releases", "--action", "a"])).ok();
    receiver.wait_accepted(3);
    assert_eq!(receiver.sequences(), [1, 2, 3]);
}

#[test]
fn the_startup_probe_waits_for_a_migration() {
    let database = Database::new();
    let (pod, migrator) = (Pod::new(&database), database.connect());
    migrator.run(&format!("BEGIN; {}", run(hookrail().args(["migrate", "--print-sql"])).ok()));
    let worker = pod.start();
    let waiting = "SELECT count(*) FROM pg_locks JOIN pg_database ON oid = database
                   WHERE NOT granted AND datname = current_database()";
    until("the worker to wait for the migration", || migrator.value(waiting) == "1");

    let probe = &pod.container["startupProbe"];
    let url = format!("http://{}{}", pod.addresses[text(&probe["httpGet"]["port"])], text(&probe["httpGet"]["path"]));
    let timed_out = run(Command::new("curl").args(["--noproxy", "*", "--max-time", "1", &url]));
    assert_eq!(timed_out.code, Some(28), "{}", worker.text());
    assert!(probe["periodSeconds"].as_u64().unwrap() * probe["failureThreshold"].as_u64().unwrap() >= 24 * 3600);

    migrator.run("COMMIT");
    until("the pod to start", || pod.passes("startupProbe") && pod.passes("readinessProbe"));
}

/// A scrape's series, with the labels that Prometheus adds, and their values.
fn scrape(worker: &Worker, instance: &str) -> BTreeMap<String, String> {
    let metrics = worker.metrics() + "up 1\n";
    let samples = metrics.lines().filter(|line| !line.starts_with('#')).map(|line| line.rsplit_once(' ').unwrap());
    let target = format!(r#"job="hookrail",instance="{instance}""#);
    let labelled = |series: &str| match series.split_once('{') {
        Some((name, labels)) => format!("{name}{{{target},{labels}"),
        None => format!("{series}{{{target}}}"),
    };
    samples.map(|(series, value)| (labelled(series), value.to_owned())).collect()
}

/// The metric names and label names in a query or a series.
fn names_in(query: &str) -> BTreeSet<String> {
    const KEYWORDS: &str = "and by histogram_quantile max min on rate sum topk unless";
    let unquoted = Vec::from_iter(query.split('"').step_by(2)).join(" ");
    let words = unquoted.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let is_name = |word: &&str| word.starts_with(char::is_alphabetic) && KEYWORDS.split(' ').all(|it| it != *word);
    words.filter(is_name).map(String::from).collect()
}

/// Runs a worker that has some of everything that the dashboard shows, and returns promtool's `input_series`: a scrape
/// before the deliveries and one after them. They appear under two instances, since two workers both show the
/// database's gauges, and for a moment those of a subscription that moves between them.
fn input_series() -> Vec<Value> {
    let worker = Worker::new().env("HOOKRAIL_EVENT_RETENTION", "1ms").env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback");
    let (worker, accepting, refusing) = (worker.start(), Receiver::start(), Receiver::with_status(500));
    let api = worker.api();
    api.subscribe("well", "releases", &accepting, json!({}));
    api.subscribe("failing", "releases", &refusing, json!({"retry": never_again()}));
    api.subscribe("paused", "releases", &accepting, json!({}));
    api.subscribe("tenant", "releases", &refusing, json!({"tenant": true, "retry": never_again()}));
    api.act("paused", "pause");
    let scrape_twice = || BTreeMap::from_iter(["a", "b"].into_iter().flat_map(|instance| scrape(&worker, instance)));
    let before = scrape_twice();

    api.publish_many("releases", 3);
    api.post("/subscriptions/paused/skip", json!({"sequence": "1"})).expect(200);
    api.subscribe("late", "releases", &accepting, json!({}));
    worker.write("config/hookrail.toml", "nonsense");
    worker.wait_metric("hookrail_problem", &[("problem", "configuration")], 1.0);
    worker.wait_metric("hookrail_backlog_events", &[], 8.0);
    worker.wait_metric("arkvory_webhook_failing", &[], 2.0);
    worker.wait_metric("hookrail_attempt_failures_total", &[("error_code", "http_5xx")], 2.0);
    worker.wait_metric("hookrail_attempts_total", &[], 5.0);
    until("retention to be held", || worker.metric("hookrail_retention_held_seconds", &[]).is_some());
    let history = |(series, value): (String, String)| {
        let values = format!("{} {value}", before.get(&series).map_or("_", String::as_str));
        json!({"series": series, "values": values})
    };
    scrape_twice().into_iter().map(history).collect()
}

fn dashboard() -> Value {
    serde_json::from_slice(&fs::read(project("config/grafana.json")).unwrap()).unwrap()
}

/// A panel's query as Grafana sends it, with this choice for the variable `tenants`.
fn expand(dashboard: &Value, target: &Value, tenants: &str) -> String {
    let variable = |name: &str| items(&dashboard["templating"]["list"]).find(|it| it["name"] == name).unwrap();
    let choice = items(&variable("tenants")["options"]).find(|option| option["text"] == tenants).unwrap();
    text(&target["expr"])
        .replace("$job", text(&variable("job")["current"]["value"]))
        .replace("$tenants", text(&choice["value"]))
        .replace("$__rate_interval", "2m")
}

#[test]
fn every_query_of_the_dashboard_returns_data_and_counts_nothing_twice() {
    let (dashboard, series) = (dashboard(), input_series());
    let known = BTreeSet::from_iter(series.iter().flat_map(|series| names_in(text(&series["series"]))));
    let mut checks = Vec::new();
    let mut expect = |query: String, value: f64| {
        checks.push(json!({"expr": query, "eval_time": "1m", "exp_samples": [{"labels": "{}", "value": value}]}));
    };
    for panel in items(&dashboard["panels"]).filter(|panel| panel["type"] != "row") {
        assert_eq!(panel["datasource"]["uid"], "${datasource}");
        for target in panel["targets"].as_array().unwrap() {
            let query = expand(&dashboard, target, "Shown");
            // A misspelt name after `unless` or in `by (…)` would still return data.
            assert_eq!(names_in(&query).difference(&known).next(), None, "{query}");
            // The comparison drops NaN.
            expect(format!("count(({query}) >= 0) > bool 0"), 1.0);
            if let Some(label) = target["legendFormat"].as_str().and_then(|legend| legend.strip_prefix("{{")) {
                expect(format!("count(({query}) unless on ({}) vector(1)) > bool 0", label.trim_end_matches('}')), 1.0);
            }
        }
    }
    let storage = series.iter().filter(|it| text(&it["series"]).starts_with("hookrail_storage_bytes"));
    let of_both: f64 = storage.map(|it| text(&it["values"]).rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum();
    for (title, with_tenants, without) in [
        ("Workers up", 2.0, 2.0),
        ("Database", 1.0, 1.0),
        ("Failing", 2.0, 1.0),
        ("Paused", 1.0, 1.0),
        ("Backlog", 8.0, 5.0),
        ("Backlog over time", 8.0, 5.0),
        ("Parked", 1.0, 1.0),
        ("Failing, by backlog", 6.0, 3.0),
        ("Most parked", 1.0, 1.0),
        ("Disk", of_both / 2.0, of_both / 2.0),
    ] {
        let target = &items(&dashboard["panels"]).find(|panel| panel["title"] == title).unwrap()["targets"][0];
        expect(format!("sum({})", expand(&dashboard, target, "Shown")), with_tenants);
        expect(format!("sum({})", expand(&dashboard, target, "Hidden")), without);
    }
    let directory = scratch();
    let file = directory.path().join("dashboard.test.yml");
    let tests = json!({"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": checks}]});
    fs::write(&file, tests.to_string()).unwrap();
    assert_has(&run(Command::new("promtool").args(["test", "rules"]).arg(file)).ok(), "SUCCESS");
}

#[test]
fn no_panel_of_the_dashboard_grows_with_the_number_of_subscriptions() {
    let dashboard = dashboard();
    for panel in items(&dashboard["panels"]) {
        for target in items(&panel["targets"]).filter(|target| text(&target["expr"]).contains("subscription")) {
            let (query, is_instant) = (text(&target["expr"]), target["instant"] == true);
            let is_one_series = query.starts_with("sum(") || query.starts_with("max(");
            // Over a range, `topk` returns every series that is among the ten at any step.
            assert!(is_one_series || (is_instant && query.starts_with("topk(10,")), "{query}");
            // Prometheus loads a sample for each series at each step, and refuses a query above 50 million.
            assert!(is_instant || panel["maxDataPoints"].as_u64().is_some_and(|points| points <= 30), "{query}");
        }
    }
}
