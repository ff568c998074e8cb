//! What we send: attempts, with the address guard, the proxy, TLS, tokens, formats and signatures; and mail.

mod attempt;
mod body;
mod chat;
mod client;
pub mod direct;
mod fault;
pub mod format;
pub mod guard;
mod interim;
pub mod key_files;
pub mod keys;
mod link;
pub mod mail;
mod network;
mod oauth2;
pub mod proxy;
pub mod resolver;
mod retry_after;
mod route;
pub mod signature;
mod tcp;
pub mod tls;

pub use self::attempt::Channel;
pub use self::body::PIECE_BYTES;
pub use self::client::Client;
pub use self::fault::Fault;
pub use self::network::Network;
