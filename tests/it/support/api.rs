//! A worker's API, as the holder of one token sees it. Paths are below `/api/v1`.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use rig::api::{Call, authorization, sequence_in};
use serde_json::{Value, json};

use super::http::{self, Response};
use super::receiver::Receiver;
use super::wait::{WAIT_LIMIT, eventually};

#[derive(Clone)]
pub struct Api {
    pub address: SocketAddr,
    pub token: Option<String>,
}

/// Merges two JSON objects. Where both have a member, that of `changes` is kept.
pub fn with(mut object: Value, changes: Value) -> Value {
    object.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    object
}

impl Api {
    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.to_owned()), ..*self }
    }

    pub fn without_token(&self) -> Self {
        Self { token: None, ..*self }
    }

    /// Creates a token with this role, and returns the API as its holder.
    #[track_caller]
    pub fn as_role(&self, role: &str, repository: Option<&str>) -> Self {
        let made = self.send(Call::create_token(role, repository)).unwrap().expect(201);
        self.with_token(made["token"].as_str().unwrap())
    }

    fn send(&self, Call { method, target, body }: Call) -> io::Result<Response> {
        let bearer = self.token.as_deref().map(authorization);
        let mut headers = Vec::from_iter(bearer.as_deref().map(|bearer| ("Authorization", bearer)));
        headers.extend((!body.is_empty()).then_some(("Content-Type", "application/json")));
        http::request(self.address, method, &target, &headers, body.as_bytes())
    }

    pub fn try_call(&self, method: &str, path: &str, body: &str) -> io::Result<Response> {
        self.send(Call::new(method, path, body))
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &str) -> Response {
        self.try_call(method, path, body).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.call("GET", path, "")
    }

    /// `body` is a JSON value, or text to send as it is; `""` is no body.
    #[track_caller]
    pub fn post(&self, path: &str, body: impl ToString) -> Response {
        self.call("POST", path, &body.to_string())
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: impl ToString) -> Response {
        self.call("PUT", path, &body.to_string())
    }

    #[track_caller]
    pub fn patch(&self, path: &str, body: impl ToString) -> Response {
        self.call("PATCH", path, &body.to_string())
    }

    #[track_caller]
    pub fn delete(&self, path: &str) -> Response {
        self.call("DELETE", path, "")
    }

    /// The first page of a list.
    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).expect(200)["items"].as_array().unwrap().clone()
    }

    /// Publishes an event with only an action, and returns its sequence.
    #[track_caller]
    pub fn publish(&self, repository: &str, action: &str) -> u64 {
        self.publish_event(repository, json!({"action": action}))
    }

    #[track_caller]
    pub fn publish_event(&self, repository: &str, event: impl ToString) -> u64 {
        sequence_in(&self.send(Call::publish(repository, event.to_string())).unwrap().expect(201)).unwrap()
    }

    /// Publishes up to 1000 events in one request.
    #[track_caller]
    pub fn publish_many(&self, repository: &str, count: usize) {
        let events = Value::from_iter((0..count).map(|n| json!({"action": "artifact.publish", "data": {"n": n}})));
        self.send(Call::publish(repository, events.to_string())).unwrap().expect(201);
    }

    /// Creates a subscription that retries quickly, unless `fields` says otherwise.
    #[track_caller]
    pub fn subscribe(&self, id: &str, repository: &str, receiver: &Receiver, fields: Value) -> Value {
        let retry = json!({"first": "50ms", "max": "200ms"});
        let usual = json!({"id": id, "repository": repository, "url": receiver.url(), "retry": retry});
        self.send(Call::create_subscription(&with(usual, fields))).unwrap().expect(201)
    }

    #[track_caller]
    pub fn subscription(&self, id: &str) -> Value {
        self.get(&format!("/subscriptions/{id}")).expect(200)
    }

    /// Calls `pause`, `resume`, `retry`, `test` or another action of a subscription that takes no body.
    #[track_caller]
    pub fn act(&self, id: &str, action: &str) -> Value {
        self.post(&format!("/subscriptions/{id}/{action}"), "").expect(200)
    }

    /// Waits until a subscription has all these fields, and returns it.
    #[track_caller]
    pub fn wait_subscription(&self, id: &str, fields: Value) -> Value {
        let matches = |seen: &Value| fields.as_object().unwrap().iter().all(|(name, value)| &seen[name] == value);
        let cursor = |of: &Value| of["cursor"].as_str().map_or(0, |cursor| cursor.parse::<u64>().unwrap());
        let (began, mut reached) = (Instant::now(), 0);
        loop {
            // This ends a little before `eventually` would, so that a failure can show the subscription.
            let deadline = Instant::now() + WAIT_LIMIT.mul_f32(0.9);
            let seen = eventually("a subscription", || {
                Some(self.get(&format!("/subscriptions/{id}")).json())
                    .filter(|seen| matches(seen) || Instant::now() > deadline)
            });
            if matches(&seen) {
                return seen;
            }
            // A cursor that is still nearing the wanted one is on a busy machine, not in a hang.
            let is_nearing = reached < cursor(&seen) && cursor(&seen) < cursor(&fields);
            assert!(is_nearing && began.elapsed() < 4 * WAIT_LIMIT, "gave up waiting for {fields} in {seen}");
            reached = cursor(&seen);
        }
    }

    /// Waits until the cursor is saved at `sequence`.
    #[track_caller]
    pub fn wait_cursor(&self, id: &str, sequence: u64) -> Value {
        self.wait_subscription(id, json!({"cursor": sequence.to_string()}))
    }

    /// The first page of a subscription's attempts, newest first.
    #[track_caller]
    pub fn attempts(&self, id: &str) -> Vec<Value> {
        self.items(&format!("/subscriptions/{id}/attempts"))
    }
}
