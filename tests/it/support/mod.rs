//! The real parts that tests are made of. All of it blocks, listens only on loopback, and panics
//! with the cause when something is not as expected.
#![allow(dead_code, unused_imports)]

pub mod api;
pub mod dns;
pub mod http;
pub mod postgres;
pub mod process;
pub mod receiver;
pub mod reply;
pub mod sql;
pub mod tls;
pub mod wait;
pub mod worker;

use std::sync::LazyLock;

pub use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub use self::api::{Api, with};
pub use self::dns::Dns;
pub use self::postgres::{Cluster, Database};
pub use self::process::{Process, Ran, hookrail, run, scratch};
pub use self::receiver::{Receiver, Request};
pub use self::reply::{Gate, Reply};
pub use self::sql::Sql;
pub use self::tls::Authority;
pub use self::wait::{eventually, until};
pub use self::worker::{SECRET, Worker};

/// Runs the receivers, the name servers and the database connections.
pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());
