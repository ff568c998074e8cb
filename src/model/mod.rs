//! Plain data and pure rules. Nothing here does I/O or reads a clock.

pub mod advice;
pub mod attempt;
pub mod catalogue;
pub mod cluster;
pub mod event;
pub mod failure;
pub mod filter;
pub mod headers;
pub mod input;
pub mod json;
pub mod leaky_bucket;
pub mod links;
pub mod mailbox;
pub mod names;
pub mod notice;
pub mod order;
pub mod packed_sequences;
pub mod page;
pub mod progress;
pub mod reader;
pub mod receiver_url;
pub mod resend_selection;
pub mod retry;
pub mod search_text;
pub mod secret;
pub mod shares;
mod string_enum;
pub mod subscription;
pub mod time;
pub mod token;
pub mod waiting;

pub(crate) use self::string_enum::{not_one_of, string_enum};

/// Replaces a secret value in the API's answers. When a client sends it back, it means "unchanged".
pub const MASK: &str = "***";

/// A proptest configuration that runs the same cases every time.
#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(8470),
        failure_persistence: None,
        ..Default::default()
    }
}
