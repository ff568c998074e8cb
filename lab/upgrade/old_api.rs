//! Checks the API of a worker of version 2 once the schema has been migrated. A 500 means that the migration took away
//! something that it reads. It must refuse, with 503, each change that the subscription's owner would not be told of.

use std::net::{Ipv4Addr, TcpListener};

use awc::http::Method;
use serde_json::json;

use crate::common::api::Api;

/// Each call with its body and its status, in an order that lets it find what it needs.
const CALLS: &[(Method, &str, &str, u16)] = &[
    (Method::GET, "/summary", "", 200),
    (Method::GET, "/storage", "", 200),
    (Method::GET, "/repositories", "", 200),
    (Method::GET, "/repositories/probe", "", 200),
    (Method::PUT, "/repositories/probe", "{}", 200),
    (Method::GET, "/repositories/probe/changes", "", 200),
    (Method::GET, "/repositories/probe/events", "", 200),
    (Method::GET, "/repositories/probe/events?key=k", "", 200),
    (Method::GET, "/repositories/probe/events?idempotencyKey=k", "", 200),
    (Method::GET, "/repositories/probe/events/1", "", 200),
    (Method::POST, "/repositories/probe/portal", "{}", 201),
    (Method::DELETE, "/repositories/probe/portal", "", 204),
    (Method::PUT, "/actions/probe", r#"{"description":"A probe"}"#, 200),
    (Method::GET, "/actions", "", 200),
    (Method::GET, "/actions/probe", "", 200),
    (Method::DELETE, "/actions/probe", "", 204),
    (Method::POST, "/tokens", r#"{"name":"probe","role":"read"}"#, 201),
    (Method::GET, "/tokens", "", 200),
    (Method::DELETE, "/tokens/none", "", 404),
    (Method::GET, "/subscriptions", "", 200),
    (Method::GET, "/subscriptions/probe", "", 200),
    (Method::GET, "/subscriptions/probe/attempts", "", 200),
    (Method::GET, "/subscriptions/probe/stuck", "", 200),
    (Method::GET, "/subscriptions/probe/parked", "", 200),
    (Method::GET, "/subscriptions/probe/resend/count?since=2020-01-01T00:00:00Z", "", 200),
    (Method::GET, "/subscriptions/probe/resend", "", 404),
    (Method::PATCH, "/subscriptions/probe", r#"{"name":"Probe"}"#, 503),
    (Method::POST, "/subscriptions/probe/rotate-secret", "{}", 503),
    (Method::POST, "/subscriptions/probe/retry", "", 503),
    (Method::POST, "/subscriptions/probe/test", "", 503),
    (Method::POST, "/subscriptions/probe/skip", r#"{"sequence":"1"}"#, 503),
    (Method::POST, "/subscriptions/probe/resend", r#"{"since":"2020-01-01T00:00:00Z"}"#, 503),
    (Method::POST, "/subscriptions/probe/replay", r#"{"after":"0"}"#, 503),
    (Method::POST, "/subscriptions/probe/pause", "", 503),
    (Method::POST, "/subscriptions/probe/resume", "", 503),
    (Method::POST, "/subscriptions/probe/parked/1/retry", "", 404),
    (Method::POST, "/subscriptions/probe/parked/retry", "", 503),
    (Method::DELETE, "/subscriptions/probe/parked/1", "", 503),
    (Method::DELETE, "/subscriptions/probe/resend", "", 503),
    (Method::DELETE, "/repositories/probe/events/2", "", 503),
    (Method::DELETE, "/repositories/probe/events?key=k", "", 503),
    (Method::DELETE, "/repositories/probe", "", 503),
    (Method::POST, "/subscriptions", r#"{"repository":"probe","url":"RECEIVER"}"#, 503),
    (Method::DELETE, "/subscriptions/probe", "", 204),
];

/// Makes each call on the `old` worker, and returns a description of each that had another status. The `new` worker
/// first makes a subscription with two events, whose receiver never responds.
pub async fn probe(old: &Api, new: &Api) -> anyhow::Result<Vec<String>> {
    let receiver = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let url = format!("http://{}/", receiver.local_addr()?);
    new.subscribe(json!({"id": "probe", "repository": "probe", "url": url, "timeout": "1s"})).await?;
    for _ in 0..2 {
        new.publish("probe", json!({"action": "probe", "key": "k"}).to_string()).await?;
    }
    let mut problems = Vec::new();
    for (method, path, body, expected) in CALLS {
        let status = old.status(method.clone(), path, body.replace("RECEIVER", &url)).await?;
        if status != *expected {
            problems.push(format!("an old worker answered {method} {path} with {status}, not {expected}"));
        }
    }
    Ok(problems)
}
