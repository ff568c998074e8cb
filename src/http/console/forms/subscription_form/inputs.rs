//! The inputs of the subscription form and their labels, derived from the table of fields.

use std::sync::LazyLock;

use crate::http::console::params::Params;
use crate::model::reader::Terms;
use crate::service::fields::{Control, Field, FormSection};

/// The checkboxes of the known actions. The input `actions` takes any others.
pub const ACTION_BOXES: &str = "action";

/// The radio buttons that say whether a filter takes everything or only what it lists, and their values.
pub const ACTION_SCOPE: &str = "actionScope";
pub const PROJECT_SCOPE: &str = "projectScope";
pub const ALL: &str = "all";
pub const LISTED: &str = "listed";

/// The radio buttons that say whether retries are limited, and their values.
pub const POLICY: &str = "policy";
pub const KEEP_TRYING: &str = "hold";
pub const MOVE_ON: &str = "move-on";

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// The input has one value.
    Single,
    /// Each ticked box is an entry.
    Boxes,
    /// Each line is an entry.
    Lines,
}

/// An input that holds a setting. Most fields have one, and some have several.
pub struct Input {
    pub name: &'static str,
    pub shape: Shape,
    pub field: Field,
}

/// All inputs, in the order of their digests in `was`.
pub static INPUTS: LazyLock<Vec<Input>> = LazyLock::new(|| Field::ALL.iter().copied().flat_map(inputs_of).collect());

fn inputs_of(field: Field) -> Vec<Input> {
    let input = |name, shape| Input { name, shape, field };
    let own = |shape| input(field.name(), shape);
    match field.spec().control {
        Control::Line
        | Control::ShortLine
        | Control::TextArea
        | Control::Select(_)
        | Control::Checkbox(_)
        | Control::Format => vec![own(Shape::Single)],
        Control::List => vec![own(Shape::Lines)],
        // It cannot be edited, so there is no change to track.
        Control::Repository => Vec::new(),
        Control::Actions => {
            vec![input(ACTION_SCOPE, Shape::Single), input(ACTION_BOXES, Shape::Boxes), own(Shape::Single)]
        }
        Control::Projects => vec![input(PROJECT_SCOPE, Shape::Single), own(Shape::Lines)],
        Control::RetryLimit => vec![input(POLICY, Shape::Single), own(Shape::Single)],
    }
}

pub fn find(name: &str) -> Option<&'static Input> {
    INPUTS.iter().find(|input| input.name == name)
}

/// Whether what is typed into this input may hold a credential.
pub fn is_secret(name: &str) -> bool {
    find(name).is_some_and(|input| input.field.spec().is_secret)
}

/// Returns the radio buttons that set this list aside, if “All” is chosen in them.
pub fn overriding_scope(values: &Params, name: &str) -> Option<&'static str> {
    let scope = match find(name)?.field {
        Field::Actions => ACTION_SCOPE,
        Field::Projects => PROJECT_SCOPE,
        _ => return None,
    };
    (name != scope && values.text(scope) == ALL).then_some(scope)
}

/// The objects of the API that an error may be about as a whole, each with its label and its section.
pub const GROUPS: [(&str, &str, FormSection); 2] =
    [("clientCertificate", "Client certificate", FormSection::Certificates), ("oauth2", "OAuth2", FormSection::OAuth2)];

/// The groups come last, because an error is shown under the first label that covers its field.
pub static LABELS: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let fields = Field::ALL.iter().map(|field| (field.name(), field.spec().label));
    fields.chain(GROUPS.map(|(name, label, _)| (name, label))).collect()
});

/// Returns the label of one of this form's inputs, or `None` if it has no label of its own.
pub fn label_of(name: &str, terms: &Terms) -> Option<String> {
    let name = if name == ACTION_BOXES { Field::Actions.name() } else { name };
    LABELS.iter().find(|(field, _)| *field == name).map(|(_, label)| terms.label(name, label))
}
