//! The operations that callers can perform, with typed arguments and results. The API and the console both use them,
//! and each operation checks the caller's role and repository itself. Nothing here depends on HTTP.
//!
//! Most operations are methods of [`Session`], in one file for each topic.

mod catalogue;
mod control;
mod credentials;
mod deliveries;
mod erasure;
mod error;
mod feeds;
pub mod fields;
mod history;
mod poll;
mod portal;
mod resends;
mod revisions;
mod scrape;
mod search;
mod sending;
mod session;
mod shares;
mod sign_ins;
mod state;
mod submissions;
mod subscription_view;
mod subscriptions;
mod tenants;
mod tokens;
pub mod types;

pub use self::catalogue::KnownActions;
pub use self::error::{Code, Error, ErrorBody, Result};
pub use self::history::{Bar, Plot, SentRequest};
pub use self::revisions::{REVISION_FIELD, Staleness};
pub use self::scrape::Scraper;
pub use self::session::Session;
pub use self::shares::CallerShare;
pub use self::sign_ins::SignInContext;
pub use self::state::Service;
pub use self::submissions::Submitted;
pub use self::subscriptions::Overview;
