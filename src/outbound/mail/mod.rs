//! Mail about subscriptions in trouble: what it says, and the server that takes it.

mod letter;
mod server;

pub use self::letter::{Item, Letter};
pub use self::server::{MailError, MailFrom, MailSettings, Smtp};
