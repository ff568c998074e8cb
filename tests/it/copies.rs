//! A copy of the database sends nothing until it is adopted.

use crate::support::browser::Browser;
use crate::support::*;

const OTHER_KEY: &str = "ffeeddccbbaa99887766554433221100ffeeddccbbaa99887766554433221100";

/// Production, with a subscription of the API and one of its file. The dump has an event that each waits for.
struct Original {
    dump: String,
    receiver: Receiver,
    token: String,
    worker: Worker,
}

impl Original {
    fn new() -> Self {
        let (mut worker, receiver) = (Worker::new(), Receiver::start());
        worker.declare(&[worker.entry("filed", "releases", &receiver, json!({}))]);
        worker.launch();
        worker.api().subscribe("hook", "releases", &receiver, json!({}));
        let token = worker.api().as_role("read", None).token.unwrap();
        worker.stop();
        worker.database().connect().publish("releases", "waiting");
        Self { dump: worker.database().dump(), receiver, token, worker }
    }

    /// A worker with a root of its own, and the original's key.
    fn copy(&self) -> Worker {
        Worker::on(&Database::restored_from(&self.dump))
    }
}

#[track_caller]
fn assert_names_both_ways_out(text: &str) {
    assert_has(text, "hookrail adopt --copy");
    assert!(text.matches("hookrail adopt").count() >= 2, "{text}");
}

fn is_held(worker: &Worker) -> bool {
    worker.health().json()["held"] == true
}

#[test]
fn a_copy_takes_events_and_sends_nothing_until_it_is_adopted() {
    let original = Original::new();
    let (copy, receiver) = (original.copy(), &original.receiver);
    copy.declare(&[copy.entry("filed", "releases", receiver, json!({}))]);
    assert_names_both_ways_out(&copy.cli(&["check"]).fails(1));
    let copy = copy.start();
    let api = copy.api();
    assert_eq!(copy.health().expect(200)["status"], "degraded");
    assert_names_both_ways_out(copy.wait_log("worker.alert_raised")["reason"].as_str().unwrap());
    assert_eq!(copy.metric("hookrail_held", &[]), Some(1.0));
    assert_names_both_ways_out(&copy.cli(&["status"]).ok());
    assert_names_both_ways_out(&copy.cli(&["check"]).fails(1));
    assert_names_both_ways_out(&run(copy.command(&["check"]).env_remove("HOOKRAIL_DATABASE_URL")).fails(1));
    let browser = Browser::start();
    browser.open(&copy.url());
    browser.fill("token", &format!("{}\n", worker::ADMIN_TOKEN));
    browser.see("Nothing is sent");
    assert_names_both_ways_out(&browser.text());

    let last = api.publish("releases", "taken");
    api.subscribe("new", "other", receiver, json!({}));
    for action in ["test", "parked/retry", "parked/1/retry"] {
        assert_names_both_ways_out(&api.post(&format!("/subscriptions/hook/{action}"), "").refused(409));
    }
    api.act("hook", "retry");
    // A second worker that is as new does not take the first for the original.
    let second = Worker::on(copy.database()).start();
    second.wait_log("worker.alert_raised");
    assert_eq!((receiver.connections(), api.subscription("hook")["backlog"].clone()), (0, json!(2)));

    copy.cli(&["adopt"]).ok();
    ["hook", "filed"].into_iter().for_each(|id| _ = api.wait_cursor(id, last));
    assert_eq!(receiver.count(), 4);
    for worker in [&copy, &second] {
        worker.wait_log("worker.alert_cleared");
        worker.wait_metric("hookrail_held", &[], 0.0);
        worker.wait_health("ok");
    }
    copy.cli(&["check"]).ok();
}

#[test]
fn adopting_a_copy_drops_what_was_the_original_s_and_needs_no_key() {
    let (original, own) = (Original::new(), Receiver::start());
    let copy = original.copy().env("HOOKRAIL_SECRET_KEY", OTHER_KEY);
    assert_names_both_ways_out(&copy.refuses_to_start());
    run(copy.command(&["adopt", "--copy"]).env_remove("HOOKRAIL_SECRET_KEY")).ok();
    let copy = copy.start();
    let api = copy.api();
    assert_eq!(api.items("/subscriptions"), [] as [Value; 0]);
    api.with_token(&original.token).get("/subscriptions").expect(401);
    assert_eq!(field(&api.items("/repositories/releases/changes"), "action"), ["waiting"]);
    api.subscribe("hook", "releases", &own, json!({}));
    own.wait_accepted(api.publish("releases", "staging"));
    assert_eq!(original.receiver.connections(), 0);
}

#[test]
fn a_running_worker_goes_on_with_its_own_file_and_token_when_its_copy_is_adopted() {
    let (original, own) = (Original::new(), Receiver::start());
    let copy = original.copy().no_env("HOOKRAIL_ADMIN_TOKEN");
    copy.declare(&[copy.entry("staging", "releases", &own, json!({}))]);
    let mut copy = copy.start();
    copy.cli(&["adopt", "--copy"]).ok();
    copy.wait_started("staging");
    own.wait_accepted(copy.api().publish("releases", "staging"));
    assert_eq!(field(&copy.api().items("/subscriptions"), "id"), ["staging"]);
    assert_eq!(original.receiver.connections(), 0);
    // The original's key, which this worker still had, is not tied to the copy again.
    copy.stop();
    copy.env("HOOKRAIL_SECRET_KEY", OTHER_KEY).start().wait_health("ok");
}

#[test]
fn the_original_is_not_adopted_as_a_copy_by_a_slip() {
    let (worker, api, _receiver) = subscribed(json!({}));
    assert_has(&worker.cli(&["adopt", "--copy"]).fails(1), "no sign of being a copy");
    api.subscription("hook");
    assert_eq!(api.publish("releases", "a"), 1);
    worker.cli(&["adopt", "--copy", "--force"]).ok();
    api.get("/subscriptions/hook").expect(404);
    assert_has(&Worker::new().cli(&["adopt"]).fails(1), "restore first");
    assert_has(&run(worker.command(&["adopt"]).env_remove("HOOKRAIL_DATABASE_URL")).fails(1), "Set DATABASE_URL");
}

#[test]
fn a_database_that_has_crashed_or_was_restored_for_its_own_root_is_no_copy() {
    let mut cluster = Cluster::start();
    let mut worker = Worker::on(&cluster.database()).start();
    worker.stop();
    crate::failover::age_the_last_heartbeat(worker.database());
    cluster.crash();
    cluster.resume();
    assert_has(&Worker::on(worker.database()).cli(&["adopt", "--copy"]).fails(1), "no sign of being a copy");
    let restored = Database::restored_from(&worker.database().dump());
    let worker = worker.env("HOOKRAIL_DATABASE_URL", restored.url());
    assert_has(&worker.cli(&["adopt", "--copy"]).fails(1), "no sign of being a copy");
}

#[test]
fn a_copy_that_has_the_original_s_file_is_not_adopted() {
    let original = Original::new();
    let copy = original.copy();
    copy.declare(&[copy.entry("filed", "releases", &original.receiver, json!({}))]);
    assert_has(&copy.cli(&["adopt", "--copy"]).fails(1), "declares filed, as the original's does");
    let copy = copy.start();
    assert_has(&Worker::on(copy.database()).cli(&["adopt", "--copy"]).fails(1), "declares filed");
    copy.declare(&[]);
    copy.wait_log("webhook.reloaded");
    copy.cli(&["adopt", "--copy"]).ok();
    assert_eq!(original.receiver.connections(), 0);
}

#[test]
fn one_drill_unlocks_no_later_copy_and_the_original_s_root_ends_a_hold() {
    let original = Original::new();
    let mut drill = original.copy().start();
    assert!(is_held(&drill));
    drill.cli(&["adopt"]).ok();
    original.receiver.wait(1);
    drill.stop();

    let later = Database::restored_from(&original.dump);
    let drill = drill.env("HOOKRAIL_DATABASE_URL", later.url()).start();
    assert!(is_held(&drill));
    let _back = original.worker.env("HOOKRAIL_DATABASE_URL", later.url()).start();
    original.receiver.wait(3);
    drill.wait_health("ok");
}

#[test]
fn a_database_made_from_a_template_is_a_copy_unless_no_worker_has_run_it() {
    let cluster = Cluster::start();
    let original = cluster.database();
    let copy_as = |name: &str| {
        let create = format!("CREATE DATABASE {name} TEMPLATE {0} OWNER {0}", original.name);
        until("the template to be free", || cluster.superuser().try_run(&create).is_ok());
        let url = format!("{}/{name}", original.url().rsplit_once('/').unwrap().0);
        Worker::on(&original).env("HOOKRAIL_DATABASE_URL", url).start()
    };
    Worker::on(&original).cli(&["migrate"]).ok();
    let seeded = copy_as("seeded");
    assert_eq!((is_held(&seeded), seeded.api().publish("releases", "a")), (false, 1));
    Worker::on(&original).start().stop();
    assert!(is_held(&copy_as("used")));
}

#[test]
fn a_clone_of_the_disk_holds_at_a_new_address_and_the_original_does_not_after_a_long_outage() {
    let (mut original, receiver) = (Cluster::start(), Receiver::start());
    let database = original.database();
    let mut worker = Worker::on(&database).start();
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    worker.stop();
    crate::failover::age_the_last_heartbeat(&database);
    database.connect().publish("releases", "waiting");

    let mut clone = original.base_backup(&[]);
    clone.resume();
    let staging = Worker::on(&database.on(&clone)).start();
    assert_eq!((&staging.health().json()["held"], receiver.count()), (&json!(true), 0));
    staging.cli(&["adopt", "--copy"]).ok();
    staging.wait_health("ok");
    assert_eq!(receiver.count(), 0);

    original.crash();
    original.resume();
    let _on_a_new_root = Worker::on(&database).start();
    assert_eq!(receiver.wait(1)[0].action(), "waiting");
}
