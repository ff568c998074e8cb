//! Enums whose variants have one spelling in JSON, the database, logs and flags.

/// Declares such an enum: `string_enum! { Order { Feed = "feed", Key = "key" } }`.
///
/// The enum's doc comment becomes the description of its OpenAPI schema, so write it for users.
macro_rules! string_enum {
    ($(#[$attribute:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal),+ $(,)? }) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, utoipa::ToSchema)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray, strum::VariantNames)]
        #[derive(serde_with::SerializeDisplay, serde_with::DeserializeFromStr)]
        #[derive(diesel::expression::AsExpression, diesel::deserialize::FromSqlRow)]
        #[strum(parse_err_ty = String, parse_err_fn = $crate::model::not_one_of::<$name>)]
        #[diesel(sql_type = diesel::sql_types::Text)]
        pub enum $name {
            $($(#[$about])* #[strum(serialize = $word)] #[schema(rename = $word)] $variant),+
        }

        #[allow(dead_code, reason = "not every enum needs both")]
        impl $name {
            pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

            pub fn as_str(self) -> &'static str {
                self.into()
            }
        }
    };
}
pub(crate) use string_enum;

/// The error for text that is no variant of `T`. It does not repeat the text, which may be a secret in the wrong field.
pub fn not_one_of<T: strum::VariantNames>(_text: &str) -> String {
    format!("must be one of {}", T::VARIANTS.join(", "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use utoipa::PartialSchema;

    string_enum! {
        /// A runtime.
        Runtime { Node = "Node.js", PyPy = "py_py" }
    }

    #[test]
    fn a_variant_has_one_spelling_everywhere() {
        assert_eq!(Vec::from_iter(Runtime::ALL.iter().map(|it| it.as_str())), ["Node.js", "py_py"]);
        assert_eq!(format!("{:<6}|", Runtime::PyPy), "py_py |");
        assert_eq!(json!(Runtime::Node), json!("Node.js"));
        assert_eq!(serde_json::from_value::<Runtime>(json!("py_py")).unwrap(), Runtime::PyPy);
        let schema = json!({"type": "string", "description": "A runtime.", "enum": ["Node.js", "py_py"]});
        assert_eq!(json!(Runtime::schema()), schema);
    }

    #[test]
    fn any_other_spelling_is_refused_with_the_choices() {
        assert_eq!("PyPy".parse::<Runtime>().unwrap_err(), "must be one of Node.js, py_py");
    }
}
