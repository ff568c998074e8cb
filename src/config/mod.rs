//! The operator's settings and subscription file, and the other files in the root directory.

pub mod configure_record;
mod credentials;
mod installations;
pub mod portal;
mod problems;
mod root;
mod settings;
mod sources;
mod variables;
mod watcher;
pub mod webhooks;
pub mod worker_info;

pub use self::credentials::AdminToken;
pub use self::problems::Problems;
pub use self::root::{Root, RootLock};
pub use self::settings::{DatabaseFlags, Flags, ReloadableSettings, Settings, read_authorities};
pub use self::variables::{secret_variable, variable};
pub use self::watcher::{ConfigSnapshot, Configuration, ReadingSummary, Watcher};
