//! The types for paginated lists.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;

/// The error for an `after` parameter that is not a valid cursor.
pub(super) const BAD_CURSOR: &str = "must be the `next` of the previous page";

#[derive(Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the next page. Null on the last page.
    pub next: Option<String>,
}

impl<T> List<T> {
    /// Makes a page from up to `limit + 1` items. The extra item only shows that there is a next page, and `cursor_of`
    /// gives the `next` from the last item that is kept.
    pub fn page(mut items: Vec<T>, limit: usize, cursor_of: impl Fn(&T) -> String) -> Self {
        let more = items.len() > limit;
        items.truncate(limit);
        Self { next: items.last().filter(|_| more).map(cursor_of), items }
    }
}

/// The maximum number of items on a page.
#[derive(Clone, Copy, SerializeDisplay, DeserializeFromStr)]
pub struct PageSize(pub usize);

impl PageSize {
    pub const DEFAULT: Self = Self(100);
    pub const MAX: Self = Self(1000);

    pub fn or_default(given: Option<Self>) -> usize {
        given.unwrap_or(Self::DEFAULT).0
    }
}

impl FromStr for PageSize {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse()
            .ok()
            .filter(|size| (1..=Self::MAX.0).contains(size))
            .map(Self)
            .ok_or("must be a whole number from 1 to 1000")
    }
}

impl fmt::Display for PageSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
