//! Subscriptions, and the rules for creating and editing them. The subscription file and the API share this model and
//! its validation.

mod access;
mod access_editing;
mod definition;
mod editing;
mod fields;
pub mod format;
mod hand_over;
mod manager;
mod secrets;

pub use self::access::{Access, KeyMaterial, OAuth2};
pub use self::access_editing::{CertificateFields, OAuth2Fields};
pub use self::definition::Subscription;
pub use self::fields::{Endpoint, Rules, SubscriptionFields};
pub use self::format::Format;
pub use self::manager::Manager;
pub use self::secrets::RotationFields;
