//! The schema, every query, the connections that carry them, and the private PostgreSQL.
//!
//! Ordinary queries use diesel's DSL on [`schema`]. The hard ones are SQL files, in a folder named after the file that
//! runs them. The functions and views that they call are in `migrations/functions/`.

pub mod access;
pub mod cluster;
pub mod db;
pub mod delivery;
mod error;
pub mod feed;
pub mod notify;
mod rows;
mod schema;
mod short_hash;
mod types;

pub use self::cluster::manage::manage;
pub use self::db::conn::Conn;
pub use self::db::connect::Database;
pub use self::db::pool::{Pool, Pools};
pub use self::delivery::definition::Definition;
pub use self::error::{Result, StoreError};
pub use self::types::SubscriptionKey;
