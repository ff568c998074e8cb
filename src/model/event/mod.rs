//! Events, from the publish request to their place in a feed.

mod content;
mod publication;
mod request_key;

pub use self::content::{Content, Data, Event, MAX_DATA_BYTES, MAX_FIELD_BYTES, charge};
pub use self::publication::{Draft, MAX_REQUEST_BYTES, MAX_REQUEST_EVENTS, NewEvent, Publication, deduplicate};
pub use self::request_key::RequestKey;
