//! Finding, resending, erasing and encrypting again, with a week of history.

use std::time::Instant;

use anyhow::{anyhow, ensure};
use awc::http::Method;
use chrono::{SecondsFormat, TimeDelta, Utc};
use rig::http::{self, Connection};
use rig::process::run_successfully;
use rig::tcp::Listener;
use serde_json::json;

use super::Run;
use crate::bench::figures::Target::{AtLeast, AtMost};
use crate::bench::figures::{Figure, quantile};
use crate::bench::receiver::clock;
use crate::bench::testbed::{Backlog, REPOSITORY, Testbed};
use crate::common::worker::new_token;

/// The time that the history spans, which is just within the retention of attempts.
const SPREAD: TimeDelta = TimeDelta::hours(167);
const SAMPLES: usize = 200;

/// Inserts `$1` events of 200 bytes, four for each key, and one attempt for each event. Every fiftieth attempt failed.
const FILL: &str = "
    WITH given AS (SELECT n, now() - (($1 - n)::float8 / $1) * interval '167 hours' AS at FROM generate_series(1, $1::bigint) n),
    events AS (
        INSERT INTO hookrail.events (repository, sequence, ordinal, stamped_at, action, key, data)
        SELECT 'bench', n, n, at, 'order.paid', 'order-' || n % ($1 / 4),
               rpad('{\"order\":' || n || ',\"text\":\"' || (SELECT string_agg(md5(n || '-' || part), '') FROM generate_series(1, 6) part), 198) || '\"}'
        FROM given
    ), head AS (
        INSERT INTO hookrail.feeds VALUES ('bench', $1, $1, now())
    ), cursors AS (
        UPDATE hookrail.progress SET cursor = $1, writes = $1, lap = $1 / 64, successes = $1 - $1 / 50, all_failures = $1 / 50
    )
    INSERT INTO hookrail.attempts (subscription, write, successes, all_failures, sequence, at, duration_ms, status, action, error_code, reason, format)
    SELECT key, n, n - n / 50, CASE WHEN n % 50 = 0 THEN n / 50 END, n, at, 20 + n % 40, CASE WHEN n % 50 = 0 THEN 500 ELSE 204 END, 'order.paid',
           CASE WHEN n % 50 = 0 THEN 'http_5xx' END, CASE WHEN n % 50 = 0 THEN 'the receiver answered 500' END, 'standard'
    FROM given, hookrail.subscriptions";

/// The name and the path of each lookup, and a text that the response contains if something was found.
const LOOKUPS: [(&str, &str, &str); 9] = [
    ("Events by key", "/api/v1/repositories/bench/events?key=order-{key}", "order.paid"),
    ("Events by time", "/api/v1/repositories/bench/events?until={time}&limit=25", "order.paid"),
    ("An event with its deliveries", "/api/v1/repositories/bench/events/{sequence}", "durationMs"),
    ("Attempts by sequence", "/api/v1/subscriptions/hook/attempts?sequence={sequence}", "durationMs"),
    ("Attempts by time", "/api/v1/subscriptions/hook/attempts?until={time}&limit=25", "durationMs"),
    ("Failed attempts", "/api/v1/subscriptions/hook/attempts?outcome=failure&limit=20", "http_5xx"),
    ("An event's page", "/feeds/bench/events/{sequence}", "attempt-hook"),
    ("A subscription's page, last hour", "/subscriptions/hook?span=hour", "attempt-hook"),
    ("A subscription's page, last week", "/subscriptions/hook?span=week", "attempt-hook"),
];

/// A worker with a history, and a client that has both a token and a sign-in.
struct FilledTestbed {
    testbed: Testbed,
    events: u64,
    client: awc::Client,
}

impl FilledTestbed {
    async fn new(run: &Run<'_>, events: u64) -> anyhow::Result<Self> {
        let mut testbed = run.testbed().await?;
        let subscription = json!({ "id": "hook", "repository": REPOSITORY, "url": "http://127.0.0.1/never-called" });
        testbed.worker.api.subscribe(subscription).await?;
        testbed.stop_worker().await?;
        testbed.sql.execute(FILL, &[&events.cast_signed()]).await?;
        // Autovacuum would have done this in the course of a real week.
        testbed.sql.batch_execute("VACUUM ANALYZE").await?;
        testbed.sql.batch_execute("CHECKPOINT").await?;
        testbed.worker = testbed.config.start().await?;

        let client = testbed.sign_in().await?;
        Ok(Self { testbed, events, client })
    }

    /// Looks up a random key, sequence or time, and returns how many milliseconds that took.
    async fn time(&self, path: &str, expected: &str) -> anyhow::Result<f64> {
        let time = Utc::now() - TimeDelta::seconds(rand::random_range(0..SPREAD.num_seconds() * 9 / 10));
        let path = path
            .replace("{key}", &rand::random_range(0..self.events / 4).to_string())
            .replace("{sequence}", &rand::random_range(1..=self.events).to_string())
            .replace("{time}", &time.to_rfc3339_opts(SecondsFormat::Secs, true));
        let (request, began) =
            (self.client.get(format!("http://{}{path}", self.testbed.worker.api.address)), Instant::now());
        let body = request.send().await.map_err(|error| anyhow!("{error}"))?.body().await?;
        let took = began.elapsed().as_secs_f64() * 1000.0;
        ensure!(String::from_utf8_lossy(&body).contains(expected), "{path} found nothing");
        Ok(took)
    }

    /// Searches the data of all events from the newest to the oldest, which is the only match. Returns the seconds
    /// taken.
    async fn time_scan(&self) -> anyhow::Result<f64> {
        let (mut after, began) = (String::new(), Instant::now());
        loop {
            let path = format!("/repositories/{REPOSITORY}/events?contains=%22order%22:1,&after={after}");
            let page = self.testbed.worker.api.call(Method::GET, &path, String::new()).await?;
            let Some(next) = page["next"].as_str() else {
                ensure!(page["items"][0]["sequence"] == "1", "the scan did not find the first event");
                return Ok(began.elapsed().as_secs_f64());
            };
            after = next.into();
        }
    }
}

pub async fn lookups(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let (few, many) = (FilledTestbed::new(run, 1000).await?, FilledTestbed::new(run, run.count(1_000_000)).await?);
    let mut figures = Vec::new();
    for (work, path, expected) in LOOKUPS {
        let (mut small, mut large) = (Vec::new(), Vec::new());
        for _ in 0..SAMPLES {
            small.push(few.time(path, expected).await?);
            large.push(many.time(path, expected).await?);
        }
        let figure = Figure::new(format!("Among a million: {}", work.to_lowercase()), quantile(large, 0.5), "ms");
        figures.push(figure.against("a thousand", quantile(small, 0.5)).target(AtMost(2.0)));
    }
    let rate = many.events as f64 / many.time_scan().await?;
    figures.push(Figure::new("Among a million: text in the data", rate, "events/s").target(AtLeast(200_000.0)));
    Ok(figures)
}

pub async fn resend_and_erase(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let (mut testbed, events) = (run.testbed().await?, run.count(10_000));
    let receiver = testbed.subscribe(Backlog::new(1, 0)).await?;
    testbed.drain_to(&receiver, Backlog::new(1, events), 0).await?;
    // The receiver counts each subscription's events once, so the resend goes to a new one.
    let receiver = testbed.subscribe(Backlog::new(1, 0)).await?;
    let (api, began) = (&testbed.worker.api, clock());
    testbed.each_subscription(Method::POST, "/resend", r#"{"since":"2020-01-01T00:00:00Z"}"#).await?;
    let resent = events as f64 / (receiver.wait_for_exactly(events).await?.last_at - began);

    let mut erasures = Vec::new();
    for sequence in 1..=20 {
        let began = clock();
        api.call(Method::DELETE, &format!("/repositories/{REPOSITORY}/events/{sequence}"), String::new()).await?;
        erasures.push((clock() - began) * 1000.0);
    }
    Ok(vec![
        Figure::new("Resend of many events", resent, "events/s"),
        Figure::new("Erasing an event", quantile(erasures, 0.5), "ms"),
    ])
}

pub async fn rekey(run: &mut Run<'_>) -> anyhow::Result<Vec<Figure>> {
    let FilledTestbed { mut testbed, events, .. } = FilledTestbed::new(run, run.count(1_000_000)).await?;
    let receiver = Listener::start_local(async |stream| {
        let mut connection = Connection::new(stream);
        connection.next(|_| ()).await?;
        connection.answer(&http::response(200, &[], &[b'x'; 200])).await
    })
    .await?;
    // One real attempt gives an encrypted body, which is valid for every attempt of the same subscription.
    let (api, url) = (&testbed.worker.api, json!({ "url": format!("http://{}/", receiver.address) }));
    api.call(Method::PATCH, "/subscriptions/hook", url.to_string()).await?;
    api.call(Method::POST, "/subscriptions/hook/test", String::new()).await?;
    testbed.stop_worker().await?;
    let copy = "UPDATE hookrail.attempts SET response = (SELECT response FROM hookrail.attempts WHERE sequence = 0)";
    for statement in [copy, "VACUUM FULL ANALYZE hookrail.attempts", "CHECKPOINT"] {
        testbed.sql.batch_execute(statement).await?;
    }

    let (mut command, began) = (testbed.config.command(&["rekey"]), Instant::now());
    command.env("HOOKRAIL_OLD_SECRET_KEY", &testbed.config.token).env("HOOKRAIL_SECRET_KEY", new_token());
    run_successfully(&testbed.config.scratch, &mut command).await?;
    let rate = events as f64 / began.elapsed().as_secs_f64();
    let distinct = testbed.sql.query_one("SELECT count(DISTINCT response) FROM hookrail.attempts", &[]).await?;
    ensure!(distinct.get::<_, i64>(0) > events.cast_signed(), "not every response body was encrypted again");
    Ok(vec![Figure::new("Changing the secret key, a million response bodies", rate, "bodies/s")])
}
