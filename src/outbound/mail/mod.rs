//! Notification mail about failing subscriptions: its text, and the SMTP client that sends it.

mod message;
mod notification;
mod server;
mod settings;

pub use self::message::test_message;
pub use self::notification::{Notification, NotificationItem};
pub use self::server::{MailError, Smtp};
pub use self::settings::MailSettings;
