//! Parses the text that someone typed for a field.

use std::fmt::Display;
use std::str::FromStr;

use super::Field;
use crate::model::input::{Edit, Invalid};

/// What someone typed: the flags of a command, or a submitted form.
pub trait Typed {
    /// Returns `None` if the field is to stay as it is. An empty text clears it.
    fn text(&self, field: Field) -> Option<&str>;

    fn edit_with<T, E: Display>(
        &self,
        field: Field,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Edit<T>, Invalid> {
        match self.text(field) {
            None => Ok(None),
            Some("") => Ok(Some(None)),
            Some(text) => {
                let value = parse(text).map_err(|problem| Invalid::new(field.name(), problem))?;
                Ok(Some(Some(value)))
            }
        }
    }

    /// Parses a field that can be cleared.
    fn edit<T: FromStr<Err: Display>>(&self, field: Field) -> Result<Edit<T>, Invalid> {
        self.edit_with(field, str::parse)
    }

    /// Parses a field that cannot be cleared.
    fn value<T: FromStr<Err: Display>>(&self, field: Field) -> Result<Option<T>, Invalid> {
        Ok(self.edit(field)?.flatten())
    }

    fn whole_number(&self, field: Field) -> Result<Edit<u32>, Invalid> {
        self.edit_with(field, |text| text.parse().map_err(|_| "must be a whole number"))
    }
}
