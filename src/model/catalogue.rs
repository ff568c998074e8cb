//! The catalogue of actions. It tells people what there is to subscribe to, and no publish or delivery reads it.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::event::{Data, MAX_FIELD_BYTES};
use super::input::{Invalid, refuse_nul};
use super::names::Action;

/// The catalogue holds as many actions as a filter can list.
pub const MAX_ACTIONS: usize = super::filter::MAX_ENTRIES;
const MAX_EXAMPLE_BYTES: usize = 64 << 10;

/// An action's entry in the catalogue. It replaces any earlier entry for that action.
#[serde_with::skip_serializing_none]
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ActionFields {
    /// Plain text.
    #[schema(max_length = 2048, pattern = r"^[^\x00]*$")]
    pub description: Option<String>,
    /// The `data` of such an event: any JSON, up to 64 KiB.
    #[schema(value_type = Option<Value>)]
    pub example: Option<Box<RawValue>>,
}

pub struct CatalogueEntry {
    pub name: Action,
    pub description: String,
    pub example: Option<Data>,
}

impl ActionFields {
    pub fn check(self, name: Action) -> Result<CatalogueEntry, Invalid> {
        let description = self.description.unwrap_or_default().trim().to_owned();
        refuse_nul("description", &description)?;
        if description.len() > MAX_FIELD_BYTES {
            return Err(Invalid::too_large(
                "description",
                format_args!("is over the limit of {MAX_FIELD_BYTES} bytes"),
            ));
        }
        if self.example.as_ref().is_some_and(|json| json.get().len() > MAX_EXAMPLE_BYTES) {
            return Err(Invalid::too_large("example", "is over the limit of 64 KiB"));
        }
        let example = self.example.map(|json| Data::check("example", json)).transpose()?;
        Ok(CatalogueEntry { name, description, example })
    }
}

/// Returns the part of an action or a pattern before its first dot, or `None` if it has no dot.
pub fn prefix(name: &str) -> Option<&str> {
    name.split_once('.').map(|(prefix, _)| prefix)
}
