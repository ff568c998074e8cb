//! The rules that all searches share. Letters match in any case, by Unicode's simple case folding and in no locale,
//! except that the dotted and dotless i are one letter.

use std::ops::Range;

use regex::Regex;
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::input::Invalid;

/// The search text is limited, because matching takes time in proportion to its length.
const MAX_BYTES: usize = 256;
/// Turkish pairs these differently from other languages, and the language of a text is not known.
pub const FORMS_OF_I: [char; 4] = ['I', 'i', 'İ', 'ı'];

pub fn check_length(field: &str, text: &str) -> Result<(), Invalid> {
    if text.len() > MAX_BYTES {
        return Err(Invalid::new(field, format_args!("must be at most {MAX_BYTES} bytes long")));
    }
    Ok(())
}

/// Returns a character in each of its cases, such as `Σ`, `ς` and `σ`.
pub fn cases(c: char) -> Vec<char> {
    if FORMS_OF_I.contains(&c) {
        return FORMS_OF_I.into();
    }
    let mut class = ClassUnicode::new([ClassUnicodeRange::new(c, c)]);
    class.case_fold_simple();
    class.iter().flat_map(|range| range.start()..=range.end()).collect()
}

/// Looks for one text in others.
pub struct Finder(Regex);

impl Finder {
    pub fn new(field: &str, sought: &str) -> Result<Self, Invalid> {
        check_length(field, sought)?;
        let any_case = |c| format!("[{}]", regex::escape(&String::from_iter(cases(c))));
        let regex = Regex::new(&String::from_iter(sought.chars().map(any_case)));
        regex.map(Self).map_err(|error| Invalid::new(field, error))
    }

    /// Returns the position of the first match, whose length in bytes may differ from that of the sought text.
    pub fn find(&self, text: &str) -> Option<Range<usize>> {
        self.0.find(text).map(|found| found.range())
    }
}
