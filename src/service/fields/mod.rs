//! A subscription's fields as people see and type them. The command line's flags, the console's form and the settings
//! page are all derived from the one table in `table.rs`.

mod spec;
mod table;
mod typed;

pub use self::spec::{Control, Flag, FormSection, Takes};
pub use self::table::{Field, read};
pub use self::typed::Typed;

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;
    use crate::model::input::parse;
    use crate::model::subscription::SubscriptionFields;

    /// Returns the paths of all fields within the object at `path`, which the error for an unknown field lists.
    fn api_fields(path: &str) -> Vec<String> {
        let unknown = json!({"?": 0});
        let body = if path.is_empty() { unknown } else { json!({path: unknown}) };
        let problem = parse::<SubscriptionFields>(&body.to_string()).err().unwrap().problem;
        let known = problem.strip_prefix("is not a known field (known: ").unwrap().trim_end_matches(')');
        known.split(", ").map(|name| format!("{path}.{name}").trim_start_matches('.').to_owned()).collect()
    }

    #[test]
    fn the_table_has_exactly_the_fields_of_the_api() {
        let groups = ["", "retry", "clientCertificate", "oauth2"];
        let only_in_file = ["secretFile", "nextSecretFile", "oauth2.clientSecretFile"];
        let mut expected = BTreeSet::from_iter(groups.into_iter().flat_map(api_fields));
        expected.retain(|name| !groups.contains(&name.as_str()) && !only_in_file.contains(&name.as_str()));
        assert_eq!(BTreeSet::from_iter(Field::ALL.iter().map(|field| field.name().to_owned())), expected);
    }

    struct Only(Field, &'static str);

    impl Typed for Only {
        fn text(&self, field: Field) -> Option<&str> {
            (field == self.0).then_some(self.1)
        }
    }

    #[test]
    fn a_typed_text_sets_only_its_own_field() {
        for &field in Field::ALL {
            for text in ["", "2", "2s", "key", "slack"] {
                match read(&Only(field, text)).map(|fields| json!(fields)) {
                    Ok(Value::Object(set)) => assert!(set.keys().all(|name| name == field.name()), "{field:?}"),
                    Ok(other) => panic!("{other}"),
                    Err(invalid) => assert_eq!(invalid.field, field.name()),
                }
            }
        }
    }

    #[test]
    fn only_the_fields_that_are_known_to_be_filled_in_elsewhere_are_not_read() {
        let groups = ["retry", "clientCertificate", "oauth2"];
        let others = ["id", "repository", "secret", "actions", "projects", "headers", "ca", "tenant"];
        for &field in Field::ALL {
            let name = field.name().split('.').next().unwrap();
            let is_ignored = read(&Only(field, "2")).is_ok_and(|fields| json!(fields) == json!({}));
            assert_eq!(is_ignored, groups.contains(&name) || others.contains(&name), "{field:?}");
        }
    }

    #[test]
    fn an_empty_text_clears_a_field_that_can_be_cleared() {
        let body = |field, text| json!(read(&Only(field, text)).unwrap());
        assert_eq!(body(Field::Batch, "2"), json!({"batch": 2}));
        assert_eq!(body(Field::Batch, ""), json!({"batch": null}));
        assert_eq!(body(Field::Format, ""), json!({}));
    }
}
