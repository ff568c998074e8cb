//! What the table says about each field.

use std::fmt::Display;
use std::str::FromStr;

use crate::service::types::SubscriptionView;

/// How people see and set one field. It has no defaults, so that every field answers every question.
pub struct Spec {
    pub label: &'static str,
    /// Returns the present value as it would be typed, or an empty text if there is none.
    pub value: fn(&SubscriptionView) -> String,
    /// `None` if the command line declares the flag itself.
    pub flag: Option<Flag>,
    pub section: FormSection,
    pub control: Control,
    /// The placeholder of the empty input.
    pub example: &'static str,
    /// The line below the input.
    pub hint: &'static str,
    /// Whether what is typed may hold a credential. A page that keeps a form then encrypts it, and does not list it.
    pub is_secret: bool,
    /// Whether customers see it. What tenants may set is decided in the model, by `Rules::check_tenant_edit`.
    pub is_in_portal: bool,
    /// Whether the settings page lists the label and the value. If not, that page describes it in its own words.
    pub has_settings_row: bool,
}

/// A flag of `hookrail subscription add` and `edit`.
pub struct Flag {
    pub long: &'static str,
    pub takes: Takes,
    pub help: &'static str,
}

/// What follows a flag. The text is the value's name in the help.
#[derive(Clone, Copy)]
pub enum Takes {
    Text(&'static str),
    /// A value that must pass the check, such as [`parses`] or [`parses_or_is_empty`].
    Checked(&'static str, fn(&str) -> Result<(), String>),
    /// Text, and the flag may be repeated.
    Texts(&'static str),
    File,
    /// Nothing for true, or `=false`.
    Switch,
}

pub fn parses<T: FromStr<Err: Display>>(text: &str) -> Result<(), String> {
    text.parse::<T>().map(drop).map_err(|problem| problem.to_string())
}

/// The check for a field that an empty value clears.
pub fn parses_or_is_empty<T: FromStr<Err: Display>>(text: &str) -> Result<(), String> {
    if text.is_empty() { Ok(()) } else { parses::<T>(text) }
}

/// A part of the console's form.
#[derive(Clone, Copy, PartialEq)]
pub enum FormSection {
    Main,
    /// Follows `Main` for the operator, and is under "More options" for a customer.
    Delivery,
    MoreOptions,
    Certificates,
    OAuth2,
}

/// How the console's form asks for a field.
#[derive(Clone, Copy, PartialEq)]
pub enum Control {
    Line,
    /// A line of half the width, for a number or a duration.
    ShortLine,
    /// A text area with one value, such as PEM or JSON.
    TextArea,
    /// A text area with a list, one entry a line. Concurrent changes are merged entry by entry.
    List,
    /// A menu of these values, each with its text.
    Select(&'static [(&'static str, &'static str)]),
    /// A checkbox with this title. Its value is `true` or empty.
    Checkbox(&'static str),
    // Each of the following is made for one field.
    Repository,
    Format,
    Actions,
    Projects,
    RetryLimit,
}
