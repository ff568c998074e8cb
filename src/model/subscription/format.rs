//! The request formats that a subscription can send.

use crate::model::words;

words! {
    /// The shape of the request, and how it is signed.
    Format { Arkvory = "arkvory", Standard = "standard", Archyl = "archyl", Svix = "svix", Slack = "slack", Teams = "teams" }
}

impl Format {
    /// Chat services take no signature: the URL's path is the credential.
    pub fn is_chat(self) -> bool {
        matches!(self, Self::Slack | Self::Teams)
    }

    /// Whether it is signed as Standard Webhooks says, with a secret in base64.
    pub fn has_standard_signature(self) -> bool {
        matches!(self, Self::Standard | Self::Svix)
    }
}
