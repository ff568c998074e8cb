//! The schema, every query, the connections that carry them, and the private PostgreSQL.
//!
//! Ordinary queries use diesel's DSL on [`schema`]. The hard ones are files in `sql/`, and the functions
//! and views that they call are in `migrations/functions/`.

pub mod alerts;
pub mod attempts;
pub mod catalogue;
pub mod changes;
pub mod commands;
mod conn;
mod connect;
pub mod declarations;
mod definition;
pub mod durability;
pub mod erasure;
mod error;
pub mod feed;
pub mod gauges;
pub mod history;
pub mod key_check;
pub mod lagging;
pub mod leases;
pub mod mail;
mod manage;
pub mod migrate;
pub mod parked;
mod pool;
mod pool_manager;
pub mod private;
pub mod progress;
pub mod rekey;
pub mod repositories;
pub mod resends;
pub mod retention;
mod rows;
pub mod saves;
mod schema;
pub mod seal;
pub mod search;
pub mod sequencing;
mod session;
pub mod sign_ins;
pub mod stamps;
mod statement;
pub mod status;
pub mod storage;
pub mod submissions;
pub mod subscriptions;
mod text_pattern;
mod timeouts;
pub mod tokens;
mod types;
pub mod waiting;

pub use self::conn::Conn;
pub use self::connect::Database;
pub use self::definition::Definition;
pub use self::error::{Result, StoreError};
pub use self::manage::manage;
pub use self::pool::{Pool, Pools};
pub use self::types::SubscriptionKey;
