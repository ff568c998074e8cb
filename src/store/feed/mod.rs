//! Events: giving them sequences, reading and searching them, and removing them.

pub mod advance;
pub mod catalogue;
pub mod erasure;
pub mod filtering;
pub mod future_timestamps;
pub mod read;
pub mod repositories;
pub mod retention;
pub mod search;
pub mod sequencing;
pub mod storage;
pub(super) mod text_pattern;
