//! What the service takes and returns. The same types parse the API's requests, write its answers and make its
//! OpenAPI document, and the command line and the console use them too.

mod attempts;
mod events;
mod portal;
mod subscriptions;
mod system;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::attempts::*;
pub use self::events::*;
pub use self::portal::*;
pub use self::subscriptions::*;
pub use self::system::*;
use crate::model::serde_as_text;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the next page. Null on the last.
    pub next: Option<String>,
}

impl<T> List<T> {
    /// Takes one item more than `limit`, if there is one.
    pub fn page(mut items: Vec<T>, limit: usize, place: impl Fn(&T) -> String) -> Self {
        let more = items.len() > limit;
        items.truncate(limit);
        Self { next: items.last().filter(|_| more).map(place), items }
    }
}

/// The most items on a page.
#[derive(Clone, Copy)]
pub struct PageSize(pub usize);

impl PageSize {
    pub fn or_usual(given: Option<Self>) -> usize {
        given.map_or(100, |Self(size)| size)
    }
}

impl FromStr for PageSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse()
            .ok()
            .filter(|size| (1..=1000).contains(size))
            .map(Self)
            .ok_or("must be a whole number from 1 to 1000")
    }
}

impl fmt::Display for PageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(PageSize);

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("these types are plain data")
}
