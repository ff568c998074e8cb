//! Everything that the worker sends: webhook requests (with their formats, signatures, OAuth2 tokens, address guard,
//! proxy and TLS) and mail.

mod attempt;
mod body;
mod client;
mod dialer;
pub mod direct;
mod error;
pub mod format;
pub mod guard;
mod interim;
pub mod key_files;
pub mod keys;
pub mod mail;
mod network;
mod oauth2;
pub mod proxy;
mod redact;
mod resolv_conf;
pub mod resolver;
mod retry_after;
mod tcp;
pub mod tls;
mod watched_stream;

pub use self::attempt::EndpointSession;
pub use self::body::CHUNK_BYTES;
pub use self::client::HttpClient;
pub use self::error::SendError;
pub use self::network::Network;
