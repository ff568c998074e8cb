//! Requests to a worker's API, independent of the HTTP client that sends them. The tests need a client that sends
//! even a malformed request unchanged, and the lab needs one that keeps many connections open on one thread.

use serde_json::{Value, json};

/// The value of the `Authorization` header for a token.
pub fn authorization(token: &str) -> String {
    format!("Bearer {token}")
}

pub struct Call<'a> {
    pub method: &'a str,
    /// The whole path and the query.
    pub target: String,
    /// JSON, or the empty string for no body.
    pub body: String,
}

impl<'a> Call<'a> {
    /// `path` is relative to `/api/v1`.
    pub fn new(method: &'a str, path: &str, body: impl Into<String>) -> Self {
        Self { method, target: format!("/api/v1{path}"), body: body.into() }
    }

    /// `events` is the JSON of one event or of an array of them.
    pub fn publish(repository: &str, events: String) -> Self {
        Self { method: "POST", target: format!("/api/v1/repositories/{repository}/events"), body: events }
    }

    pub fn create_subscription(fields: &Value) -> Self {
        Self::new("POST", "/subscriptions", fields.to_string())
    }

    /// Creates a token that is named after its role.
    pub fn create_token(role: &str, repository: Option<&str>) -> Self {
        Self::new("POST", "/tokens", json!({"name": role, "role": role, "repository": repository}).to_string())
    }
}

/// The sequence in the answer to the publish of one event.
pub fn sequence_in(receipt: &Value) -> Option<u64> {
    receipt["sequence"].as_str()?.parse().ok()
}
