//! The operator's settings and subscription file, and the other files in the root directory.

mod credentials;
pub mod ledger;
pub mod portal;
pub mod presence;
mod problems;
mod root;
mod settings;
mod sources;
mod variables;
mod watcher;
pub mod webhooks;

pub use self::credentials::AdminToken;
pub use self::problems::Problems;
pub use self::root::{Root, RootLock};
pub use self::settings::{DatabaseFlags, Flags, Live, Settings, read_authorities};
pub use self::variables::{secret_variable, variable};
pub use self::watcher::{Configuration, Reading, ReadingSummary, Watcher};
