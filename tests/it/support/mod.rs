//! The real parts that tests are made of. Every call blocks, listens only on loopback, and panics with the cause
//! when something is not as expected. What the lab needs too is in the crate `rig`, and is only wrapped here.

pub mod apache;
pub mod api;
pub mod browser;
pub mod dns;
pub mod http;
pub mod middlebox;
pub mod node;
pub mod openssl;
pub mod oracle;
pub mod pgbouncer;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod receiver;
pub mod reply;
mod runtime;
pub mod smtp;
pub mod sql;
pub mod tinyproxy;
pub mod tls;
pub mod visitor;
pub mod wait;
pub mod worker;

pub use serde_json::{Value, json};

pub use self::api::{Api, with};
pub use self::dns::Dns;
pub use self::postgres::{Cluster, Database};
pub use self::process::{Process, Signal, hookrail, run, scratch};
pub use self::receiver::{Receiver, Request};
pub use self::reply::{Gate, Reply};
pub use self::sql::Sql;
pub use self::tls::Authority;
pub use self::wait::{eventually, until};
pub use self::worker::{SECRET, Worker};

/// The absolute path of a file in the project's source tree.
pub fn project(path: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The sequences from 1 to `last`.
pub fn through(last: u64) -> Vec<u64> {
    (1..=last).collect()
}

/// The text of one field of each item, or "null" where the field is not text.
#[track_caller]
pub fn field<'a>(items: &'a [Value], name: &str) -> Vec<&'a str> {
    items.iter().map(|item| item[name].as_str().unwrap_or("null")).collect()
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}

/// Starts a worker and a receiver, and creates the subscription `hook`, which sends the repository `releases` to
/// that receiver. `fields` are added to the subscription.
#[track_caller]
pub fn subscribed(fields: Value) -> (Worker, Api, Receiver) {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let api = worker.api();
    api.subscribe("hook", "releases", &receiver, with(json!({"secret": SECRET}), fields));
    (worker, api, receiver)
}

/// A retry policy whose first retry comes after the end of any test.
pub fn never_again() -> Value {
    json!({"first": "1h", "max": "1h"})
}
