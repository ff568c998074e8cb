//! Parses users' input with serde. An error names the field and never repeats its value, which may be a
//! secret or a URL; serde's own messages would.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::MapAccessDeserializer;
use serde::de::{Error as _, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use serde_path_to_error::Segment;

/// Why input was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// The field's path, such as `retry.first`. It is empty when the input as a whole is wrong.
    pub field: String,
    pub problem: String,
    /// The input is past a size limit, not malformed.
    pub too_large: bool,
}

impl Invalid {
    pub fn new(field: impl Into<String>, problem: impl fmt::Display) -> Self {
        Self { field: field.into(), problem: problem.to_string(), too_large: false }
    }

    pub fn too_large(field: impl Into<String>, problem: impl fmt::Display) -> Self {
        Self { too_large: true, ..Self::new(field, problem) }
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.field.as_str() {
            "" => f.write_str(&self.problem),
            field => write!(f, "{field} {}", self.problem),
        }
    }
}

impl std::error::Error for Invalid {}

/// A field of an edit. `None` (left out) keeps the value, and `Some(None)` (null) clears it.
pub type Edit<T> = Option<Option<T>>;

/// Applies an edit to `target`, if `check` accepts the new value.
pub fn apply<T, U>(
    edit: Edit<T>,
    target: &mut Option<U>,
    check: impl FnOnce(T) -> Result<U, Invalid>,
) -> Result<(), Invalid> {
    if let Some(given) = edit {
        *target = given.map(check).transpose()?;
    }
    Ok(())
}

pub fn required<T>(field: &str, value: Option<T>) -> Result<T, Invalid> {
    value.ok_or_else(|| Invalid::new(field, "is required"))
}

/// Returns a check that a number is from `low` to `high`, for use with [`apply`].
pub fn within(field: &str, low: u32, high: u32) -> impl FnOnce(u32) -> Result<u32, Invalid> {
    move |number| {
        if !(low..=high).contains(&number) {
            return Err(Invalid::new(field, format_args!("must be a whole number from {low} to {high}")));
        }
        Ok(number)
    }
}

/// Returns a check that a text can be stored and has at most `max_bytes`, for use with [`apply`].
pub fn text_up_to(field: &str, max_bytes: usize) -> impl FnOnce(String) -> Result<String, Invalid> {
    move |text| {
        if text.len() > max_bytes {
            return Err(Invalid::new(field, format_args!("must be at most {max_bytes} bytes long")));
        }
        refuse_nul(field, &text)?;
        Ok(text)
    }
}

/// Refuses text with a NUL character, which PostgreSQL cannot store.
pub fn refuse_nul(field: &str, text: &str) -> Result<(), Invalid> {
    if text.contains('\0') { Err(Invalid::new(field, "must not contain a NUL character")) } else { Ok(()) }
}

/// Checks the syntax of any JSON, and returns it without the space around it.
pub fn raw(text: &str) -> Result<&RawValue, Invalid> {
    serde_json::from_str(text).map_err(|error| Invalid::new("", syntax_error(text, &error)))
}

/// Parses a JSON object.
pub fn parse<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, Invalid> {
    // Tracking the path is slow, so it is done only in a second pass over input that failed to parse.
    let parsed = serde_json::from_str(text).or_else(|_| {
        raw(text)?;
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text)).map_err(|error| {
            let invalid = explain(&error);
            // The syntax is valid, so an error that is not about data is about a number or an escape that no Rust type
            // can hold.
            if invalid.problem.starts_with("number") {
                Invalid::new(invalid.field, "is out of range")
            } else if !error.inner().is_data() {
                Invalid::new(invalid.field, "must be valid Unicode text")
            } else {
                invalid
            }
        })
    });
    parsed.map(|Object(object)| object)
}

/// Parses a URL's query. An empty parameter counts as absent.
pub fn parse_query<T: serde::de::DeserializeOwned>(query: &str) -> Result<T, Invalid> {
    let given = Vec::from_iter(query.split('&').filter(|pair| pair.split_once('=').is_some_and(|it| !it.1.is_empty())));
    let given = given.join("&");
    let pairs = url::form_urlencoded::parse(given.as_bytes());
    for (name, value) in pairs {
        refuse_nul(&shown(&name), &value)?;
    }
    serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs)).map_err(|error| explain(&error))
}

/// Shortens and escapes a field name that a user gave, so that an error can show it.
pub fn shown(name: &str) -> String {
    const MAX_CHARACTERS: usize = 64;
    if name.is_empty() {
        "\"\"".into()
    } else {
        name.chars().take(MAX_CHARACTERS).flat_map(char::escape_debug).collect()
    }
}

/// Rewrites an error of serde's so that it does not repeat the value. The messages of our own types are passed through.
fn explain(error: &serde_path_to_error::Error<impl fmt::Display>) -> Invalid {
    let keys = error.path().iter().filter_map(|segment| match segment {
        Segment::Map { key } => Some(shown(key)),
        _ => None,
    });
    let mut path = Vec::from_iter(keys);
    let message = error.inner().to_string();
    let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
    let expected = message.rsplit(", expected ").next().unwrap_or_default();
    let problem = match message.split_once(" field `") {
        Some(("unknown", _)) => {
            let known = expected.trim_start_matches("one of ").replace(" or ", ", ").replace('`', "");
            format!("is not a known field (known: {known})")
        }
        Some((problem @ ("missing" | "duplicate"), name)) => {
            path.push(shown(name.trim_end_matches('`')));
            if problem == "missing" { "is required" } else { "is given twice" }.into()
        }
        _ if !message.starts_with("invalid ") => message.into(),
        _ if path.is_empty() => "expected a JSON object".into(),
        _ => match expected {
            "u32" => "must be a whole number, from 0 on".into(),
            "f64" => "must be a number".into(),
            "a sequence" => "must be a list".into(),
            other => format!("must be {other}"),
        },
    };
    Invalid::new(path.join("."), problem)
}

/// Describes a syntax error. serde says what it expected, and for common mistakes this adds what was found.
fn syntax_error(text: &str, error: &serde_json::Error) -> String {
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let (before, rest) = text.split_at(text.floor_char_boundary((line_start + error.column()).saturating_sub(1)));
    let hint = match rest.chars().next() {
        _ if text.trim().is_empty() => return "not valid JSON: it is empty".into(),
        Some('}' | ']') if before.trim_end().ends_with(',') => " (a comma before the closing bracket)",
        Some('/' | '#') => " (JSON has no comments)",
        Some('`') => " (a Markdown code fence)",
        Some('\'' | '“' | '”') => " (JSON takes only straight double quotes)",
        Some('N' | 'I') => " (JSON has no NaN, None or Infinity)",
        Some(space) if space.is_whitespace() && !space.is_ascii() => " (a no-break or other unusual space)",
        _ if before.trim_end_matches([' ', '\t']).ends_with('\r') => " (a line ends with CR alone)",
        _ => "",
    };
    format!("not valid JSON: {error}{hint}")
}

/// Deserializes `T` from an object only. serde alone would also fill a struct from a list.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Object<T>(pub T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Object<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct OnlyMaps<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for OnlyMaps<T> {
            type Value = T;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<T, M::Error> {
                T::deserialize(MapAccessDeserializer::new(map))
            }
        }
        input.deserialize_map(OnlyMaps(PhantomData)).map(Self)
    }
}

/// More members than any valid object has. A huge object is refused before all of it is copied.
const MAX_MEMBERS: usize = 100;

/// An object's members in the order written, with any repeats.
#[derive(Clone, Debug, Default)]
pub struct Members<V>(pub Vec<(String, V)>);

impl<V: Serialize> Serialize for Members<V> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().map(|(name, value)| (name, value)))
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Members<V> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Self(Vec::new()))
    }
}

impl<'de, V: Deserialize<'de>> Visitor<'de> for Members<V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() == MAX_MEMBERS {
                return Err(M::Error::custom(format_args!("must have at most {MAX_MEMBERS} fields")));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::subscription::{Format, SubscriptionFields};

    #[test]
    fn a_syntax_error_names_the_mistake() {
        let hints = [
            (" \n", "empty"),
            ("{\"é\":1,\r\n}", "comma"),
            ("{\n  // why\n}", "comments"),
            ("```json\n{}", "fence"),
            ("{“a”:1}", "quotes"),
            ("[NaN]", "NaN"),
            ("{\"a\":\u{a0}1}", "space"),
            ("{}\r{}", "CR"),
        ];
        for (text, hint) in hints {
            let problem = raw(text).unwrap_err().problem;
            assert!(problem.contains(hint), "{text:?}: {problem}");
        }
    }

    #[test]
    fn errors_name_the_field_and_not_the_value() {
        let formats = Vec::from_iter(Format::ALL.iter().map(|format| format.as_str())).join(", ");
        let not_a_format = format!("format must be one of {formats}");
        let cases = [
            (r#"{"retry":{"limit":"hunter2, expected x"}}"#, "retry.limit must be a whole number, from 0 on"),
            (r#"{"retry":["hunter2"]}"#, "retry must be an object"),
            (r#"{"retry":{"hunter":1}}"#, "retry.hunter is not a known field (known: first, max, limit)"),
            (r#"{"format":"hunter2"}"#, not_a_format.as_str()),
            (r#"{"actions":"hunter2 field `x"}"#, "actions must be a list"),
            (r#"{"url":1,"url":2}"#, "url must be a string"),
            (r#"{"name":"a","name":"b"}"#, "name is given twice"),
            (r#"{"name":"hunter2\ud800"}"#, "name must be valid Unicode text"),
            (r#"{"rateLimit":1e999}"#, "rateLimit is out of range"),
            (r#"["hunter2"]"#, "expected a JSON object"),
            ("{\n\"retry\" hunter2", "not valid JSON: expected `:` at line 2 column 9"),
        ];
        for (text, message) in cases {
            assert_eq!(parse::<SubscriptionFields>(text).err().unwrap().to_string(), message);
        }
        assert_eq!(parse::<SubscriptionFields>(r#"{"re\ntry":1}"#).err().unwrap().field, "re\\ntry");
    }
}
