//! Real PostgreSQL servers, run from the installed programs, and connections to them.

mod client;
mod programs;
mod server;

pub use self::client::{PASSWORD, connect, create_role, url};
pub use self::programs::{as_server_user, give_to_server_user, program, programs_of_17_or_later};
pub use self::server::Server;
