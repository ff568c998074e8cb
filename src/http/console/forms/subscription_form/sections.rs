//! Renders the fields of the subscription form, section by section.

use maud::{Markup, html};

use super::changes;
use super::inputs::{ACTION_SCOPE, ALL, GROUPS, INPUTS, KEEP_TRYING, LISTED, MOVE_ON, POLICY, PROJECT_SCOPE};
use crate::http::console::ui::controls::FormState;
use crate::http::console::visitor::Visitor;
use crate::model::MASK;
use crate::model::names::Repository;
use crate::model::subscription::Format;
use crate::service::fields::{Control, Field, FormSection};

/// The form, and the choices that it offers to this visitor.
pub struct Sections<'a> {
    pub visitor: &'a Visitor,
    pub form: &'a FormState<'a>,
    pub is_edit: bool,
    /// The repositories to suggest, or `None` if the repository cannot be chosen.
    pub repositories: Option<Vec<Repository>>,
    pub formats: Vec<Format>,
    pub action_boxes: Markup,
    pub shows_projects: bool,
}

impl Sections<'_> {
    pub fn render(&self) -> Markup {
        let is_customer = self.visitor.branding.is_customer();
        html! {
            (self.section(FormSection::Main))
            @if !is_customer { (self.section(FormSection::Delivery)) }
            details.more open[self.is_open(FormSection::MoreOptions) || (is_customer && self.is_open(FormSection::Delivery))] {
                summary { "More options" }
                .fields {
                    @if is_customer { (self.section(FormSection::Delivery)) }
                    (self.section(FormSection::MoreOptions))
                }
            }
            (self.collapsible(FormSection::Certificates, "Client certificate and private CA"))
            (self.collapsible(FormSection::OAuth2, "OAuth2"))
        }
    }

    fn collapsible(&self, section: FormSection, title: &str) -> Markup {
        html! { details.more open[self.is_open(section)] { summary { (title) } .fields { (self.section(section)) } } }
    }

    /// Whether a section starts expanded: it must not hide an error, or a change that would be saved.
    fn is_open(&self, section: FormSection) -> bool {
        let inputs = INPUTS.iter().filter(|input| input.field.spec().section == section).map(|input| input.name);
        let groups = GROUPS.iter().filter(|(_, _, of_group)| *of_group == section).map(|(name, ..)| *name);
        let mut names = inputs.chain(groups);
        names.any(|name| self.form.problem(name).is_some() || changes::is_changed(self.form.values, name))
    }

    /// Renders a section's fields. Short lines that follow each other stand in two columns.
    fn section(&self, section: FormSection) -> Markup {
        let fields = Vec::from_iter(Field::ALL.iter().copied().filter(|field| field.spec().section == section));
        let is_short = |field: &Field| field.spec().control == Control::ShortLine;
        html! {
            @for run in fields.chunk_by(|one, next| is_short(one) && is_short(next)) {
                @let rendered = html! { @for field in run { @if self.applies(*field) { (self.field(*field)) } } };
                @if run.iter().all(is_short) { .pair { (rendered) } } @else { (rendered) }
            }
        }
    }

    fn applies(&self, field: Field) -> bool {
        match field {
            Field::Id => !self.is_edit && !self.visitor.branding.is_customer(),
            Field::Batch => self.formats.iter().any(|format| format.spec().allows_batch),
            _ => true,
        }
    }

    fn example(&self, field: Field) -> String {
        let defaults = self.visitor.service.system.settings.defaults;
        match field {
            Field::RetryFirst => defaults.retry.first.to_string(),
            Field::RetryMax => defaults.retry.max.to_string(),
            _ => field.spec().example.to_owned(),
        }
    }

    fn hint(&self, field: Field) -> &'static str {
        match field {
            Field::Url if self.form.values.text(field.name()).contains(MASK) => {
                "Leave *** as it is to keep what it hides."
            }
            Field::Secret if self.is_edit => "Leave it empty to keep the present one. A new one replaces it at once.",
            _ => field.spec().hint,
        }
    }

    fn field(&self, field: Field) -> Markup {
        let form = self.form;
        let name = field.name();
        let example = &self.example(field);
        let hint = self.hint(field);
        if self.visitor.branding.is_customer() && !field.spec().is_in_portal {
            // An input that is left out would count as cleared.
            return hidden(name, form.values.text(name));
        }
        match field.spec().control {
            Control::Line | Control::ShortLine => form.input(name, example, hint),
            Control::TextArea | Control::List => form.textarea(name, example, hint),
            Control::Select(choices) => form.select(name, choices, hint),
            Control::Checkbox(title) => form.checkbox(name, title, hint),
            Control::Repository => html! {
                @if let Some(repositories) = &self.repositories {
                    (form.input(name, example, hint))
                    datalist #repository-choices { @for repository in repositories { option value=(repository) {} } }
                }
            },
            Control::Format => match &*self.formats {
                [only] => hidden(name, only.as_str()),
                formats => {
                    let choices = Vec::from_iter(formats.iter().map(|format| (format.as_str(), format.spec().title)));
                    form.select(name, &choices, hint)
                }
            },
            Control::Actions => {
                let entries = html! { (self.action_boxes) (form.bare_input(name, example)) };
                self.filter(field, ACTION_SCOPE, entries)
            }
            Control::Projects if self.shows_projects => {
                self.filter(field, PROJECT_SCOPE, form.bare_textarea(name, example))
            }
            Control::Projects => hidden(PROJECT_SCOPE, ALL),
            Control::RetryLimit => self.retry_limit(field),
        }
    }

    /// Renders a filter: the radio buttons named `scope`, above the inputs for its `entries`.
    fn filter(&self, field: Field, scope: &str, entries: Markup) -> Markup {
        let is_listed = self.form.values.text(scope) == LISTED;
        html! {
            fieldset.scoped {
                legend { (self.form.label(field.name())) }
                .pair {
                    label.option {
                        input type="radio" name=(scope) value=(ALL) checked[!is_listed];
                        span { strong { "All" } small { (self.hint(field)) } }
                    }
                    label.option {
                        input type="radio" name=(scope) value=(LISTED) checked[is_listed];
                        span { strong { "Only these" } small { "Choose at least one below." } }
                    }
                }
                (entries)
                (self.form.note(field.name(), ""))
            }
        }
    }

    fn retry_limit(&self, field: Field) -> Markup {
        let moves_on = self.form.values.text(POLICY) == MOVE_ON;
        html! {
            fieldset {
                legend { "When the receiver fails" }
                label.option {
                    input type="radio" name=(POLICY) value=(KEEP_TRYING) checked[!moves_on];
                    span { strong { "Keep trying until it succeeds" } small { "Later events wait, so all arrive in order." } }
                }
                label.option {
                    input type="radio" name=(POLICY) value=(MOVE_ON) checked[moves_on];
                    span {
                        strong { "Try " (self.form.bare_input(field.name(), &self.example(field))) " more times, and move on" }
                        small { (self.hint(field)) }
                    }
                }
                (self.form.note(field.name(), ""))
            }
        }
    }
}

fn hidden(name: &str, value: &str) -> Markup {
    html! { input type="hidden" name=(name) value=(value); }
}
