//! Builds SQL patterns that find a text in any case, and in JSON however that is escaped or spaced.
//!
//! What PostgreSQL knows of case depends on the locale. So statements use the collation "C", in which it knows only A
//! to Z, and the patterns spell out the cases of all other letters.

use crate::model::search_text::{FORMS_OF_I, cases};

/// Both patterns expect the letters A to Z of the searched JSON to be in lower case.
pub struct TextPattern {
    /// A `LIKE` pattern of the characters that JSON never escapes. It is a quick first filter that lets every match
    /// pass.
    pub like: String,
    /// The exact pattern for `~`. `None` if `like` is exact already.
    pub regex: Option<String>,
}

/// Matches any whitespace, whether between values or escaped within a string.
const SPACE: &str = r"(?:\s|\\[tnfr]|\\u000[9acd])*";

/// Whether PostgreSQL knows all the cases of this character.
fn is_folded_by_database(c: char) -> bool {
    c.is_ascii() && !FORMS_OF_I.contains(&c)
}

/// No JSON writer escapes these, in any of their cases.
fn is_plain(c: char) -> bool {
    is_folded_by_database(c) && (c.is_ascii_alphanumeric() || "-_.@ ".contains(c))
}

fn is_punctuation(c: char) -> bool {
    "{}[]:,".contains(c)
}

/// A regular expression for exactly this text.
fn literal(text: &str) -> String {
    let mut regex = String::new();
    for c in text.chars() {
        if c.is_ascii() && !c.is_ascii_alphanumeric() {
            regex.push('\\');
        }
        regex.push(c);
    }
    regex
}

/// Returns a regular expression for `~*` that finds `text` in plain text.
pub fn in_any_case(text: &str) -> String {
    let any_case = |c: char| {
        if is_folded_by_database(c) { literal(&c.to_string()) } else { format!("[{}]", String::from_iter(cases(c))) }
    };
    text.chars().map(any_case).collect()
}

/// Returns a regular expression that matches a character in any case and spelling.
fn any_spelling(c: char) -> String {
    format!("(?:{})", Vec::from_iter(cases(c).into_iter().flat_map(spellings)).join("|"))
}

/// Returns regular expressions for a character as itself, as its short escape and as a `\u` escape.
fn spellings(c: char) -> Vec<String> {
    let code = String::from_iter(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
    let quoted = serde_json::Value::from(c.to_string()).to_string().replace('/', r"\/");
    let mut spellings = vec![literal(&c.to_string()), literal(&quoted[1..quoted.len() - 1]), literal(&code)];
    spellings.dedup();
    spellings
}

impl TextPattern {
    pub fn new(text: &str) -> Self {
        let text = text.to_ascii_lowercase();
        // If the text looks like JSON, whitespace around its punctuation is ignored.
        let is_json = text.contains(['"', '{', '[']);
        let mut like = String::from("%");
        let mut regex = String::new();
        for (at, c) in text.char_indices() {
            let is_spacing = || {
                text[..at].trim_ascii_end().ends_with(is_punctuation)
                    || text[at..].trim_ascii_start().starts_with(is_punctuation)
            };
            if is_json && c.is_ascii_whitespace() && is_spacing() {
                continue;
            }
            if is_plain(c) {
                like += &c.to_string().replace('_', r"\_");
                regex += &literal(&c.to_string());
                continue;
            }
            if !like.ends_with('%') {
                like.push('%');
            }
            let space = if is_json && is_punctuation(c) { SPACE } else { "" };
            regex += &format!("{space}{}{space}", any_spelling(c));
        }
        Self { like: like + "%", regex: (!text.chars().all(is_plain)).then_some(regex) }
    }
}
