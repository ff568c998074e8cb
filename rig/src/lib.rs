//! The processes, servers and sockets that the integration tests (`tests/it`) and the tools in `lab` share.
//!
//! Everything listens on loopback only, and nothing here uses Hookrail's own code. Functions that wait are async and
//! return errors. The lab calls them directly, and `tests/it/support` wraps them so that they block and panic.

pub mod api;
pub mod http;
pub mod postgres;
pub mod process;
pub mod procfs;
pub mod proxy;
pub mod scratch;
pub mod signature;
pub mod tcp;
pub mod tls;
pub mod wait;
pub mod worker;
