//! Reads a JSON object field by field. An error names the field and never repeats its value, which
//! may be a secret or a URL; serde's own messages would.

use std::fmt;
use std::str::FromStr;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// Why input was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    /// Dotted, as in `retry.first`. Empty when the input as a whole is wrong.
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

/// One JSON value, still as its text, and the name that it has in errors.
#[derive(Clone, Debug)]
pub struct Value<'a> {
    name: String,
    raw: &'a RawValue,
}

impl<'a> Value<'a> {
    /// A whole document.
    pub fn document(text: &'a str) -> Result<Self, Invalid> {
        let raw = serde_json::from_str(text).map_err(|error| Invalid::new("", syntax_error(text, &error)))?;
        Ok(Self { name: String::new(), raw })
    }

    /// The value exactly as it was written: a slice of the document.
    pub fn json(&self) -> &'a str {
        self.raw.get()
    }

    pub fn invalid(&self, problem: impl fmt::Display) -> Invalid {
        Invalid::new(&self.name, problem)
    }

    /// The same value, with errors that name its fields without a prefix.
    pub fn unnamed(&self) -> Self {
        Self { name: String::new(), raw: self.raw }
    }

    pub fn text(&self) -> Result<String, Invalid> {
        match serde_json::from_str::<String>(self.json()) {
            Ok(text) if text.contains('\0') => Err(self.invalid("must not contain a NUL character")),
            Ok(text) => Ok(text),
            Err(_) if self.json().starts_with('"') => Err(self.invalid("must be valid Unicode")),
            Err(_) => Err(self.invalid("must be a string")),
        }
    }

    pub fn parse<T: FromStr<Err: fmt::Display>>(&self) -> Result<T, Invalid> {
        self.text()?.parse().map_err(|problem| self.invalid(problem))
    }

    pub fn number(&self, low: u32, high: u32) -> Result<u32, Invalid> {
        let number = self.json().parse().ok().filter(|n| (low..=high).contains(n));
        number.ok_or_else(|| self.invalid(format_args!("must be a whole number from {low} to {high}")))
    }

    pub fn is_list(&self) -> bool {
        self.json().starts_with('[')
    }

    /// How long a list is, at no cost in memory.
    pub fn count(&self) -> usize {
        serde_json::from_str::<Vec<serde::de::IgnoredAny>>(self.json()).map_or(0, |items| items.len())
    }

    pub fn list(&self) -> Result<impl ExactSizeIterator<Item = Value<'a>> + use<'a>, Invalid> {
        let items: Vec<&RawValue> = serde_json::from_str(self.json()).map_err(|_| self.invalid("must be a list"))?;
        let name = self.name.clone();
        Ok(items.into_iter().map(move |raw| Value { name: name.clone(), raw }))
    }

    /// An object's members in the order written.
    pub fn members(&self) -> Result<Vec<(String, Value<'a>)>, Invalid> {
        let Members(members) = serde_json::from_str(self.json()).map_err(|_| match self.name.as_str() {
            "" => self.invalid(format_args!("expected a JSON object of at most {MAX_MEMBERS} fields")),
            _ => self.invalid(format_args!("must be an object of at most {MAX_MEMBERS} fields")),
        })?;
        let named = |(key, raw): (String, _)| (key.clone(), Value { name: self.child(&key), raw });
        Ok(members.into_iter().map(named).collect())
    }

    /// An object that may have each of the `known` fields once, and no other.
    pub fn object(&self, known: &[&str]) -> Result<Object<'a>, Invalid> {
        let members = self.members()?;
        for (index, (key, value)) in members.iter().enumerate() {
            if !known.contains(&key.as_str()) {
                return Err(value.invalid(format_args!("is not a known field (known: {})", known.join(", "))));
            }
            if members[..index].iter().any(|(earlier, _)| earlier == key) {
                return Err(value.invalid("is given twice"));
            }
        }
        Ok(Object { whole: self.clone(), members })
    }

    fn child(&self, key: &str) -> String {
        let key: String = key.chars().take(64).flat_map(char::escape_debug).collect();
        match (self.name.as_str(), key.as_str()) {
            (_, "") => "\"\"".to_owned(),
            ("", _) => key,
            (parent, _) => format!("{parent}.{key}"),
        }
    }
}

/// serde says what it expected. For the usual slips, this adds what it found.
fn syntax_error(text: &str, error: &serde_json::Error) -> String {
    let line_start: usize = text.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let (before, rest) = text.split_at(text.floor_char_boundary((line_start + error.column()).saturating_sub(1)));
    let slip = match rest.chars().next() {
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
    format!("not valid JSON: {error}{slip}")
}

pub struct Object<'a> {
    whole: Value<'a>,
    members: Vec<(String, Value<'a>)>,
}

impl<'a> Object<'a> {
    /// The field, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Value<'a>> {
        let member = self.members.iter().find(|(name, _)| name == key);
        member.map(|(_, value)| value).filter(|value| value.json() != "null")
    }

    pub fn require(&self, key: &str) -> Result<&Value<'a>, Invalid> {
        self.get(key).ok_or_else(|| Invalid::new(self.whole.child(key), "is required"))
    }

    pub fn optional<T: FromStr<Err: fmt::Display>>(&self, key: &str) -> Result<Option<T>, Invalid> {
        self.get(key).map(Value::parse).transpose()
    }

    /// Applies the field to `target`: absent keeps it, null clears it.
    pub fn update<T>(
        &self,
        key: &str,
        target: &mut Option<T>,
        read: impl FnOnce(&Value<'a>) -> Result<T, Invalid>,
    ) -> Result<(), Invalid> {
        if self.mentions(key) {
            *target = self.get(key).map(read).transpose()?;
        }
        Ok(())
    }

    /// Whether the field is there, if only as null.
    pub fn mentions(&self, key: &str) -> bool {
        self.members.iter().any(|(name, _)| name == key)
    }
}

/// More than any of our objects has, so that a huge one is refused before it is copied.
const MAX_MEMBERS: usize = 100;

struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() == MAX_MEMBERS {
                return Err(serde::de::Error::custom("too many fields"));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(text: &str) -> String {
        let read = || {
            let object = Value::document(text)?.object(&["retry"])?;
            object.require("retry")?.object(&["limit"])?.require("limit")?.number(0, 9)
        };
        read().unwrap_err().to_string()
    }

    #[test]
    fn a_syntax_error_names_the_slip() {
        let slips = [
            (" \n", "empty"),
            ("{\"é\":1,\r\n}", "comma"),
            ("{\n  // why\n}", "comments"),
            ("```json\n{}", "fence"),
            ("{“a”:1}", "quotes"),
            ("[NaN]", "NaN"),
            ("{\"a\":\u{a0}1}", "space"),
            ("{}\r{}", "CR"),
        ];
        for (text, slip) in slips {
            let problem = Value::document(text).unwrap_err().problem;
            assert!(problem.contains(slip), "{text:?}: {problem}");
        }
    }

    #[test]
    fn errors_name_the_field_and_not_the_value() {
        assert_eq!(refusal(r#"{"retry":{"limit":"hunter2"}}"#), "retry.limit must be a whole number from 0 to 9");
        assert_eq!(refusal(r#"{"retry":{}}"#), "retry.limit is required");
        assert_eq!(refusal(r#"{"retry":1,"retry":2}"#), "retry is given twice");
        assert_eq!(refusal(r#"{"re\ntry":1}"#), "re\\ntry is not a known field (known: retry)");
        assert!(refusal("{\n\"retry\" hunter2").ends_with("at line 2 column 9"));
    }
}
