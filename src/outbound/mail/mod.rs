//! Notification mail about failing subscriptions: its text, and the SMTP client that sends it.

mod notification;
mod server;

pub use self::notification::{Notification, NotificationItem};
pub use self::server::{MailError, MailFrom, MailSettings, Smtp};
