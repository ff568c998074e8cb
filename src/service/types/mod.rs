//! What the service takes and returns. The same types parse the API's requests, write its responses and make its
//! OpenAPI document, and the command line and the console use them too.

mod attempts;
mod events;
mod page;
mod portal;
mod storage;
mod subscriptions;
mod tokens;

use serde::Serialize;

pub use self::attempts::*;
pub use self::events::*;
pub use self::page::{List, PageSize};
pub use self::portal::*;
pub use self::storage::*;
pub use self::subscriptions::*;
pub use self::tokens::*;
pub use super::subscription_view::{Source, SubscriptionView};

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("these types are plain data")
}
