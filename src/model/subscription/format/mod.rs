//! The request formats that a subscription can send. Each is one file here, with a [`Spec`] that says all there is to
//! know about it. Other code reads the spec, and never asks which format it has.
//!
//! To add a format, copy the file of a similar one, and add its `mod` line, its variant and its arm of [`Format::spec`]
//! below. The API, the subscription file, the command line and the console then offer it.

mod archyl;
mod arkvory;
mod slack;
mod standard;
mod svix;
mod teams;

mod body;
mod chat;
mod checks;
pub mod prose;
mod signature;
mod spec;

pub use self::body::{BodyWriter, Message};
pub use self::signature::{KeyEncoding, Signature, Signed};
use self::spec::ReservedHeaders;
pub use self::spec::{Carries, Spec};
use crate::model::string_enum;

string_enum! {
    /// The shape of the request, and how it is signed.
    Format {
        Arkvory = "arkvory",
        Standard = "standard",
        Archyl = "archyl",
        Svix = "svix",
        Slack = "slack",
        Teams = "teams",
    }
}

impl Format {
    /// The format of a subscription that names none, unless it is in the subscription file.
    pub const DEFAULT: Self = Self::Standard;
    /// The subscription file is Arkvory's, where an entry names no format.
    pub const DEFAULT_IN_FILE: Self = Self::Arkvory;

    pub const fn spec(self) -> &'static Spec {
        match self {
            Self::Arkvory => &arkvory::SPEC,
            Self::Standard => &standard::SPEC,
            Self::Archyl => &archyl::SPEC,
            Self::Svix => &svix::SPEC,
            Self::Slack => &slack::SPEC,
            Self::Teams => &teams::SPEC,
        }
    }

    /// Whether requests have a signature, so that the subscription needs a secret.
    pub fn is_signed(self) -> bool {
        self.spec().signature.is_some()
    }

    /// Whether a request can have a signature for each of several secrets, so that an old one can overlap the new.
    pub fn allows_overlap(self) -> bool {
        self.spec().signature.as_ref().is_some_and(|signature| signature.separator.is_some())
    }

    /// How a secret becomes a key. An unsigned format takes any secret, since it uses none.
    pub fn key_encoding(self) -> KeyEncoding {
        self.spec().signature.as_ref().map_or(KeyEncoding::Text, |signature| signature.key)
    }

    /// All formats, in the order of the console's menus.
    pub fn in_menu_order() -> Vec<Self> {
        let mut all = Self::ALL.to_vec();
        all.sort_by_key(|format| format.spec().menu_position);
        all
    }

    /// The formats that the portal offers unless `--tenant-formats` is set.
    pub fn offered_in_portal() -> Vec<Self> {
        let mut offered = Self::in_menu_order();
        offered.retain(|format| format.spec().is_offered_in_portal);
        offered
    }
}

// A spec does not compile if it contradicts itself, or has kept from the one it was copied from what must differ.
const _: () = {
    let mut is_position_taken = [false; u8::MAX as usize + 1];
    let mut index = 0;
    while index < Format::ALL.len() {
        let format = Format::ALL[index];
        let spec = format.spec();
        spec.assert_consistent();
        assert!(
            matches!(spec.reserved_headers, ReservedHeaders::NoOthers | ReservedHeaders::Prefix(_))
                || matches!(format, Format::Arkvory | Format::Standard | Format::Archyl),
            "a new format must reserve no header in all formats, since existing subscriptions may be sending it"
        );
        assert!(!is_position_taken[spec.menu_position as usize], "two formats have the same menu_position");
        is_position_taken[spec.menu_position as usize] = true;
        index += 1;
    }
};
