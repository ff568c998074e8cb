//! What Svix sends: the event's data alone, signed by Standard Webhooks under two sets of header names.

use super::signature::PublicStandard;
use super::spec::{JSON, ReservedHeaders};
use super::{BodyWriter, Carries, Message, Signature, Spec, standard};

pub const SPEC: Spec = Spec {
    write_body,
    fixed_headers: JSON,
    headers: &[
        ("webhook-signature", Carries::Signatures),
        ("webhook-id", Carries::Id),
        ("webhook-timestamp", Carries::Timestamp),
        ("svix-signature", Carries::Signatures),
        ("svix-id", Carries::Id),
        ("svix-timestamp", Carries::Timestamp),
    ],
    capitalizes_headers: false,
    signature: Some(Signature {
        standard: Some(PublicStandard { other_libraries: Some("Svix"), ..standard::STANDARD_WEBHOOKS }),
        ..standard::SIGNATURE
    }),

    allows_batch: false,
    allows_url_query: true,
    has_secret_url_path: false,
    reserved_headers: ReservedHeaders::Prefix("svix-"),
    default_rate_limit: None,

    disables_on_410: false,
    error_in_body: None,

    title: "Svix (the data alone)",
    menu_position: 40,
    is_offered_in_portal: false,
    is_chat_message: false,
};

fn write_body(body: &mut BodyWriter, message: &Message) {
    body.data(message.data_or_empty_object());
}
