//! Metrics, alerts and the files in `config/`.

use std::process::Command;

use crate::support::process::run_with_input;
use crate::support::*;

const HOOK: &[(&str, &str)] = &[("subscription", "hook"), ("repository", "releases")];

#[test]
fn metrics_pass_promtool_and_are_true_right_after_a_restart() {
    let (mut worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    receiver.answer(|request| Reply::status(if request.sequence() == 1 { 204 } else { 500 }));
    api.publish_many("releases", 3);
    api.wait_subscription("hook", json!({"state": "failing"}));
    for outcome in ["success", "failure"] {
        worker.wait_metric("hookrail_attempts_total", &[("outcome", outcome)], 1.0);
    }
    assert_eq!(worker.metric("hookrail_events_published_total", &[]), Some(3.0));
    assert_eq!(worker.metric("hookrail_attempt_duration_seconds_count", &[]), Some(2.0));
    assert_eq!(
        worker.metric("hookrail_http_requests_total", &[("endpoint", "/api/v1/repositories/{repository}/events")]),
        Some(1.0)
    );
    run_with_input(Command::new("promtool").args(["check", "metrics"]), worker.metrics().as_bytes()).ok();

    worker.restart();
    let gauge = |name| worker.metric(name, HOOK).unwrap();
    assert_eq!((gauge("arkvory_webhook_failing"), gauge("hookrail_backlog_events")), (1.0, 2.0));
    assert!(
        gauge("hookrail_backlog_age_seconds") > 0.0 && gauge("arkvory_webhook_last_success_timestamp_seconds") > 1e9
    );
}

#[test]
fn made_up_paths_and_methods_add_no_series() {
    let worker = Worker::new().start();
    let series_after = |round: u32| {
        for path in
            ["/x", "/api/v1/x", "/api/v1/subscriptions/x", "/subscriptions/x", "/feeds/x", "/api/v1/repositories/x"]
        {
            for method in ["GET".into(), "PUT".into(), format!("MADEUP{round}")] {
                http::request(worker.address(), &method, &format!("{path}{round}"), &[], b"").unwrap();
            }
        }
        worker.metrics()
    };
    series_after(70_001);
    let metrics = series_after(70_002);
    assert!(!metrics.contains("x7000") && !metrics.contains("MADEUP"), "{metrics}");
}

#[test]
fn one_match_on_alert_raised_fires_once_an_incident_across_restarts() {
    let (mut worker, receiver) = (Worker::new().env("HOOKRAIL_ALERT_AFTER", "300ms"), Receiver::with_status(500));
    worker.declare(&[worker.entry("hook", "releases", &receiver, json!({}))]);
    worker.launch();
    for incident in 1..=2 {
        receiver.answer_status(500);
        worker.api().publish("releases", "a");
        worker.wait_logs(
            "webhook.alert_raised",
            json!({"level": "error", "subscription": "hook", "errorCode": "http_5xx"}),
            incident,
        );
        worker.restart();
        receiver.wait(receiver.count() + 6);
        worker.kill();
        worker.launch();
        receiver.answer_status(204);
        worker.wait_logs("webhook.alert_cleared", json!({"subscription": "hook"}), incident);
    }
    let pages =
        run_with_input(Command::new("grep").args(["--line-buffered", "alert_raised"]), worker.log_text().as_bytes())
            .ok();
    assert_eq!(pages.lines().count(), 2, "{pages}");
    for line in worker.log_text().lines() {
        let fields: Value = serde_json::from_str(line).unwrap();
        assert!(["timestamp", "level", "code"].iter().all(|name| fields[name].is_string()), "{line}");
    }
}

#[test]
fn a_subscription_that_no_worker_can_run_raises_the_worker_s_alert() {
    let database = Database::new();
    let keyless = Worker::on(&database).no_env("HOOKRAIL_SECRET_KEY").env("HOOKRAIL_ALERT_AFTER", "1s").start();
    let mut keyed = Worker::on(&database).start();
    keyed.api().subscribe("hook", "releases", &Receiver::start(), json!({}));
    keyed.wait_started("hook");
    keyed.stop();
    assert_has(keyless.wait_log("worker.alert_raised")["reason"].as_str().unwrap(), "no worker");
    keyed.launch();
    keyless.wait_log("worker.alert_cleared");
}

#[test]
fn the_prometheus_rules_pass_their_tests() {
    assert_has(
        &run(Command::new("promtool").args(["test", "rules"]).arg(project("config/alerts.test.yml"))).ok(),
        "SUCCESS",
    );
}

/// The problems come from a worker's own metrics, so a new one is covered without being listed here.
#[test]
fn every_health_problem_fires_one_rule_which_is_critical_unless_deliveries_go_on() {
    let worker = Worker::new().start();
    let metrics = worker.metrics();
    let problems =
        metrics.lines().filter_map(|line| line.strip_prefix("hookrail_problem{problem=\"")?.split('"').next());
    let problems = Vec::from_iter(problems);
    assert!(problems.contains(&"proxy") && problems.contains(&"mail"), "{problems:?}");
    let case = |problem: &&str| {
        let series = |name: &str, value: bool| json!({"series": name, "values": format!("{}x30", u8::from(value))});
        let stops_database = ["database", "secret_key", "locked", "publishing", "delivering"].contains(problem);
        let severity =
            if ["configuration", "mail", "clock", "future_events"].contains(problem) { "warning" } else { "critical" };
        json!({
            "name": problem,
            "interval": "1m",
            "input_series": [
                series(r#"up{job="hookrail"}"#, true),
                series("hookrail_database_up", !stops_database),
                series("hookrail_held", *problem == "held"),
                series(&format!(r#"hookrail_problem{{problem="{problem}"}}"#), true),
            ],
            "promql_expr_test": [{
                "expr": r#"count by (severity) (ALERTS{alertstate="firing"})"#,
                "eval_time": "20m",
                "exp_samples": [{"labels": format!(r#"{{severity="{severity}"}}"#), "value": 1}],
            }],
        })
    };
    let tests =
        json!({"rule_files": [project("config/alerts.yml")], "tests": Vec::from_iter(problems.iter().map(case))});
    let file = worker.write("problems.test.yml", tests.to_string());
    assert_has(&run(Command::new("promtool").args(["test", "rules"]).arg(file)).ok(), "SUCCESS");
}

#[test]
fn the_runbook_clears_a_refused_event() {
    let output = run(Command::new(project("scripts/runbook")).arg(env!("CARGO_BIN_EXE_hookrail"))).ok();
    assert_has(&output, "the parked event arrived");
}
