//! Connections, pools, migrations and the private PostgreSQL. Nothing here knows about events or subscriptions.

pub(super) mod advisory_lock;
pub(super) mod conn;
pub(super) mod connect;
pub mod durability;
pub mod migrate;
pub(super) mod pool;
pub(super) mod pool_manager;
pub mod private;
pub(super) mod row_set;
pub(super) mod session_settings;
pub(super) mod statement;
pub(super) mod timeouts;
