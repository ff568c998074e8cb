//! The request formats that a subscription can send.

pub mod chat;
pub mod signature;

use crate::model::string_enum;

string_enum! {
    /// The shape of the request, and how it is signed.
    Format { Arkvory = "arkvory", Standard = "standard", Archyl = "archyl", Svix = "svix", Slack = "slack", Teams = "teams" }
}

impl Format {
    /// Whether the format is a chat service's. Those take no signature, and the URL's path is the credential.
    pub fn is_chat(self) -> bool {
        matches!(self, Self::Slack | Self::Teams)
    }

    /// Whether requests are signed by the Standard Webhooks scheme, with a secret in base64.
    pub fn has_standard_signature(self) -> bool {
        matches!(self, Self::Standard | Self::Svix)
    }
}
