//! Tells which inputs of the subscription form the user has changed, and carries those changes over to newer settings.
//!
//! The hidden field `was` has a digest of each entry that the form showed at first. Secrets are masked there, so the
//! digests reveal nothing.

use std::collections::HashSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;

use super::values::ALL;
use crate::http::console::params::Params;
use crate::model::token::TokenHash;

/// The length of a digest in `was`. A form may show 2,000 entries, and has to fit into 64 KiB.
const DIGEST_CHARACTERS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    /// The input has one value.
    Single,
    /// Each ticked box is an entry.
    Boxes,
    /// Each line is an entry.
    Lines,
}

struct Input {
    name: &'static str,
    shape: Shape,
    /// Whether what is typed into it may hold a credential.
    is_secret: bool,
}

const fn plain(name: &'static str, shape: Shape) -> Input {
    Input { name, shape, is_secret: false }
}

const fn secret(name: &'static str, shape: Shape) -> Input {
    Input { name, shape, is_secret: true }
}

/// The form's inputs, in the order of their digests in `was`. A certificate counts as secret, because its file often
/// has the key too.
const INPUTS: &[Input] = &[
    plain("name", Shape::Single),
    secret("url", Shape::Single),
    plain("format", Shape::Single),
    plain("actionScope", Shape::Single),
    plain("action", Shape::Boxes),
    plain("actions", Shape::Single),
    plain("projectScope", Shape::Single),
    plain("projects", Shape::Lines),
    plain("order", Shape::Single),
    plain("policy", Shape::Single),
    plain("retry.limit", Shape::Single),
    plain("id", Shape::Single),
    plain("retry.first", Shape::Single),
    plain("retry.max", Shape::Single),
    plain("disableAfter", Shape::Single),
    plain("batch", Shape::Single),
    plain("concurrency", Shape::Single),
    plain("rateLimit", Shape::Single),
    plain("timeout", Shape::Single),
    secret("headers", Shape::Lines),
    secret("secret", Shape::Single),
    plain("tenant", Shape::Single),
    secret("clientCertificate.certificate", Shape::Single),
    secret("clientCertificate.key", Shape::Single),
    secret("ca", Shape::Single),
    secret("oauth2.tokenUrl", Shape::Single),
    plain("oauth2.clientId", Shape::Single),
    secret("oauth2.clientSecret", Shape::Single),
    plain("oauth2.scope", Shape::Single),
    plain("oauth2.audience", Shape::Single),
];

/// The filters' lists, each with the radio buttons that say whether it applies.
const SCOPES: [(&str, &str); 3] = [("action", "actionScope"), ("actions", "actionScope"), ("projects", "projectScope")];

/// Returns the radio buttons that set this list aside, if “All” is chosen in them.
pub fn overriding_scope(values: &Params, name: &str) -> Option<&'static str> {
    SCOPES.iter().find(|(list, scope)| *list == name && values.text(scope) == ALL).map(|(_, scope)| *scope)
}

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
        let was = Some(values.text("was")).filter(|was| !was.is_empty())?;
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

fn input(name: &str) -> Option<&'static Input> {
    INPUTS.iter().find(|input| input.name == name)
}

/// Adds the field `was` to the values that a form starts with.
pub fn with_digests(mut values: Params) -> Params {
    let digests = INPUTS.iter().map(|input| String::from_iter(input.entries(&values).into_iter().map(digest)));
    let was = Vec::from_iter(digests).join(".");
    values.add("was", was);
    values
}

pub fn is_secret(name: &str) -> bool {
    input(name).is_some_and(|input| input.is_secret)
}

pub fn is_changed(values: &Params, name: &str) -> bool {
    input(name).is_some_and(|input| input.is_changed(values))
}

pub fn has_changes(values: &Params) -> bool {
    INPUTS.iter().any(|input| input.is_changed(values))
}

/// Whether the input has an entry that the form did not show at first.
pub fn has_additions(values: &Params, name: &str) -> bool {
    input(name).is_some_and(|input| !input.digests(values).is_subset(&input.shown(values).unwrap_or_default()))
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
    for input in INPUTS {
        let is_changed = input.is_changed(typed);
        let is_left_out = is_changed && input.is_secret && !keeps_secrets;
        merged.lacks_secrets |= is_left_out;
        let mut entries = if is_changed && !is_left_out { input.merge(typed, present) } else { input.entries(present) };
        if overriding_scope(typed, input.name).is_some_and(|scope| self::is_changed(typed, scope)) {
            entries.clear();
        }
        match input.shape {
            Shape::Boxes => entries.iter().for_each(|entry| merged.values.add(input.name, entry)),
            Shape::Single | Shape::Lines => merged.values.add(input.name, entries.join("\n")),
        }
        if input.shown(typed).is_some_and(|shown| shown != input.digests(present)) {
            merged.changed_by_others.push((input.name, input.entries(present).join(", ")));
        }
    }
    merged.values.add("was", present.text("was"));
    for pattern in typed.all("confirmed") {
        merged.values.add("confirmed", pattern);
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
        Params::parse(&format!("was={}&{typed}", form(shown).text("was"))).unwrap()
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
