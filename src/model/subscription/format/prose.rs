//! The phrases in which the help, the OpenAPI document and the console list formats. They are made from the specs, so
//! that they cannot miss one.

use super::{Format, KeyEncoding, Spec};
use crate::model::order::RateLimit;
use crate::model::reader::capital;

/// All names, the default first.
pub fn choices() -> String {
    let mut names = vec![format!("{} (the default)", Format::DEFAULT)];
    names.extend(Format::ALL.iter().filter(|format| **format != Format::DEFAULT).map(Format::to_string));
    list(&names, " or ")
}

/// The names of the formats that allow batches.
pub fn batch_names() -> String {
    list(&Vec::from_iter(formats_that(|spec| spec.allows_batch).map(|format| format.to_string())), " or ")
}

/// The titles of the formats that allow batches.
pub fn batch_titles() -> String {
    list(&Vec::from_iter(formats_that(|spec| spec.allows_batch).map(|format| format.spec().title.into())), " or ")
}

/// The help of `--overlap`.
pub fn overlap_help() -> String {
    format!("How long the old secret signs too, except in the {} format [default: 24h]", without_overlap(""))
}

/// Replaces the placeholders that stand for lists of formats in the API's doc comments, which can hold no expression.
pub fn fill_placeholders(text: &str) -> String {
    text.replace("{formats_with_base64_secret}", &with_base64_secret())
        .replace("{formats_without_overlap}", &without_overlap("`"))
        .replace("{default_rate_limits}", &rate_limits("`"))
}

/// The formats whose secrets are in base64, in Markdown.
fn with_base64_secret() -> String {
    let formats = formats_that(|spec| spec.signature.as_ref().is_some_and(|it| it.key == KeyEncoding::Base64));
    list(&Vec::from_iter(formats.map(|format| format!("`{format}`"))), " and ")
}

/// The signed formats in which an old secret cannot overlap the new one, with `quote` on both sides of each name.
fn without_overlap(quote: &str) -> String {
    let formats = Format::ALL.iter().filter(|format| format.is_signed() && !format.allows_overlap());
    list(&Vec::from_iter(formats.map(|format| format!("{quote}{format}{quote}"))), " or ")
}

/// The default rate limits, with `quote` on both sides of each format's name.
pub fn rate_limits(quote: &str) -> String {
    Vec::from_iter(default_rate_limits().map(|(format, limit)| format!("{limit} for {quote}{format}{quote}")))
        .join(", ")
}

/// The default rate limits, as a sentence for the console.
pub fn rate_limits_sentence() -> String {
    let mut clauses = Vec::new();
    for (format, limit) in default_rate_limits() {
        let service = capital(format.as_str());
        if clauses.is_empty() {
            clauses.push(format!("{service} gets {limit} unless you say"));
        } else {
            clauses.push(format!("{service} {limit}"));
        }
    }
    list(&clauses, ", and ") + "."
}

/// The name of one of a format's headers, as it is sent.
pub fn header_name(spec: &Spec, name: &str) -> String {
    if spec.capitalizes_headers { Vec::from_iter(name.split('-').map(capital)).join("-") } else { name.into() }
}

fn formats_that(is_wanted: fn(&Spec) -> bool) -> impl Iterator<Item = Format> {
    Format::ALL.iter().copied().filter(move |format| is_wanted(format.spec()))
}

fn default_rate_limits() -> impl Iterator<Item = (Format, RateLimit)> {
    Format::ALL.iter().filter_map(|format| Some((*format, format.spec().default_rate_limit?)))
}

/// Joins with commas, but with `last_separator` before the last item.
fn list(items: &[String], last_separator: &str) -> String {
    match items {
        [] => String::new(),
        [only] => only.clone(),
        [others @ .., last] => format!("{}{last_separator}{last}", others.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_of_any_length_reads_as_english() {
        let of = |items: &[&str]| list(&Vec::from_iter(items.iter().map(|item| item.to_string())), " or ");
        assert_eq!(of(&[]), "");
        assert_eq!(of(&["a"]), "a");
        assert_eq!(of(&["a", "b"]), "a or b");
        assert_eq!(of(&["a", "b", "c"]), "a, b or c");
    }

    #[test]
    fn the_choices_name_each_format_once() {
        let choices = choices();
        for format in Format::ALL {
            assert_eq!(choices.split([' ', ',']).filter(|word| *word == format.as_str()).count(), 1);
        }
    }

    #[test]
    fn a_header_is_named_as_it_is_sent() {
        assert_eq!(header_name(Format::Arkvory.spec(), "x-arkvory-event"), "X-Arkvory-Event");
        assert_eq!(header_name(Format::Standard.spec(), "webhook-id"), "webhook-id");
    }
}
