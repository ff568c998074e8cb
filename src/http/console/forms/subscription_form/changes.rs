//! Tells which inputs of the subscription form the user has changed, and carries those changes over to newer settings.
//!
//! The hidden field `was` has a digest of each entry that the form showed at first. Secrets are masked there, so the
//! digests reveal nothing.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use super::inputs::{self, INPUTS, Input, Shape, overriding_scope};
use crate::http::console::params::Params;
use crate::model::token::TokenHash;

/// The hidden field with the digests.
pub const DIGESTS: &str = "was";
/// The hidden fields with the unknown actions that the user has been asked about.
pub const CONFIRMED: &str = "confirmed";

/// The length of a digest in `was`. A form may show 2,000 entries, and has to fit into 64 KiB.
const DIGEST_CHARACTERS: usize = 8;

/// Hashes an entry without its line breaks, which a browser rewrites or removes.
fn digest(entry: &str) -> String {
    BASE64.encode(TokenHash::of(&entry.replace(['\r', '\n'], "")).0)[..DIGEST_CHARACTERS].to_owned()
}

impl Input {
    fn entries<'a>(&self, values: &'a Params) -> Vec<&'a str> {
        let text = values.text(self.name).trim();
        let mut entries = match self.shape {
            Shape::Single => vec![text],
            Shape::Boxes => Vec::from_iter(values.all(self.name).iter().map(String::as_str)),
            Shape::Lines => Vec::from_iter(text.split(['\r', '\n'])),
        };
        entries.retain(|entry| !entry.trim().is_empty());
        entries
    }

    fn digests(&self, values: &Params) -> HashSet<String> {
        self.entries(values).into_iter().map(digest).collect()
    }

    /// Returns the digests of the entries that the form showed at first, or `None` if it does not say.
    fn shown(&self, values: &Params) -> Option<HashSet<String>> {
        let was = Some(values.text(DIGESTS)).filter(|was| !was.is_empty())?;
        let (_, digests) = INPUTS.iter().zip(was.split('.')).find(|(input, _)| input.name == self.name)?;
        Some(digests.as_bytes().chunks(DIGEST_CHARACTERS).map(|it| String::from_utf8_lossy(it).into()).collect())
    }

    fn is_changed(&self, values: &Params) -> bool {
        self.shown(values).is_none_or(|shown| shown != self.digests(values))
    }

    /// Applies the user's change to the `present` entries. In a list, only what they added or removed changes.
    fn merge<'a>(&self, typed: &'a Params, present: &'a Params) -> Vec<&'a str> {
        if self.shape == Shape::Single {
            return self.entries(typed);
        }
        let shown = self.shown(typed).unwrap_or_default();
        let removed = &shown - &self.digests(typed);
        let known = &shown | &self.digests(present);
        let kept = self.entries(present).into_iter().filter(|entry| !removed.contains(&digest(entry)));
        let added = self.entries(typed).into_iter().filter(|entry| !known.contains(&digest(entry)));
        kept.chain(added).collect()
    }
}

/// Adds the field `was` to the values that a form starts with.
pub fn with_digests(mut values: Params) -> Params {
    let digests = INPUTS.iter().map(|input| String::from_iter(input.entries(&values).into_iter().map(digest)));
    let was = Vec::from_iter(digests).join(".");
    values.add(DIGESTS, was);
    values
}

pub fn is_changed(values: &Params, name: &str) -> bool {
    inputs::find(name).is_some_and(|input| input.is_changed(values))
}

pub fn has_changes(values: &Params) -> bool {
    INPUTS.iter().any(|input| input.is_changed(values))
}

/// Whether the input has an entry that the form did not show at first.
pub fn has_additions(values: &Params, name: &str) -> bool {
    inputs::find(name).is_some_and(|input| !input.digests(values).is_subset(&input.shown(values).unwrap_or_default()))
}

/// A form that was out of date, brought up to date.
pub struct Merged {
    /// The present settings, with the user's changes on top.
    pub values: Params,
    /// The inputs that someone else has changed, each with its present entries.
    pub changed_by_others: Vec<(&'static str, String)>,
    /// Whether any of the user's changes was left out.
    pub lacks_secrets: bool,
}

/// Carries the changes in `typed` over to the form of the `present` settings.
pub fn merge(typed: &Params, present: &Params, keeps_secrets: bool) -> Merged {
    let mut merged = Merged { values: Params::default(), changed_by_others: Vec::new(), lacks_secrets: false };
    for input in INPUTS.iter() {
        let is_changed = input.is_changed(typed);
        let is_left_out = is_changed && input.field.spec().is_secret && !keeps_secrets;
        if is_left_out {
            merged.lacks_secrets = true;
        }
        let mut entries = if is_changed && !is_left_out { input.merge(typed, present) } else { input.entries(present) };
        if overriding_scope(typed, input.name).is_some_and(|scope| self::is_changed(typed, scope)) {
            entries.clear();
        }
        match input.shape {
            Shape::Boxes => {
                for entry in entries {
                    merged.values.add(input.name, entry);
                }
            }
            Shape::Single | Shape::Lines => merged.values.add(input.name, entries.join("\n")),
        }
        if input.shown(typed).is_some_and(|shown| shown != input.digests(present)) {
            merged.changed_by_others.push((input.name, input.entries(present).join(", ")));
        }
    }
    merged.values.add(DIGESTS, present.text(DIGESTS));
    for pattern in typed.all(CONFIRMED) {
        merged.values.add(CONFIRMED, pattern);
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    fn form(query: &str) -> Params {
        with_digests(Params::parse(query).unwrap())
    }

    fn edited(shown: &str, typed: &str) -> Params {
        Params::parse(&format!("was={}&{typed}", form(shown).text(DIGESTS))).unwrap()
    }

    #[test]
    fn what_a_browser_does_to_line_breaks_is_no_change() {
        let shown = "name=a%0Ab&headers=A:+***%0AB:+***%0A&action=x&action=y";
        assert!(!has_changes(&edited(shown, "name=ab&headers=A:+***%0D%0A%0D%0AB:+***&action=y&action=x")));
        assert!(has_changes(&edited(shown, "name=ab&headers=A:+***&action=y&action=x")));
    }

    #[test]
    fn a_merge_keeps_what_either_side_added_or_removed() {
        let typed =
            edited("name=a&batch=2&action=x&action=y&action=z", "name=b&batch=2&action=y&action=z&action=m&action=n");
        let merged = merge(&typed, &form("name=c&batch=3&action=x&action=y&action=t&action=n"), true);
        assert_eq!(merged.values.all("action"), ["y", "t", "n", "m"]);
        assert_eq!(["name", "batch"].map(|name| merged.values.text(name)), ["b", "3"]);
        assert_eq!(["name", "batch"].map(|name| is_changed(&merged.values, name)), [true, false]);
        assert_eq!(Vec::from_iter(merged.changed_by_others.iter().map(|it| it.0)), ["name", "action", "batch"]);
    }
}
