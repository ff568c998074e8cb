//! What all of the lab's tools need beyond the crate `rig`: a pooled API client, and workers whose log is summarized
//! instead of stored.

pub mod api;
pub mod database;
pub mod worker;

use std::path::Path;
use std::sync::Arc;

use rig::scratch::Scratch;

/// Responses of the lab's receivers. They are constants so that answering costs a receiver nothing.
pub const ACCEPTED: &[u8] = b"HTTP/1.1 204 No Content\r\n\r\n";
pub const REFUSED: &[u8] = b"HTTP/1.1 422 No\r\ncontent-length: 0\r\n\r\n";

/// The folder is under `$TMPDIR`, so that the user can choose the disk that PostgreSQL is measured on.
pub fn new_scratch(logs: Option<&Path>) -> std::io::Result<Arc<Scratch>> {
    Scratch::new(&std::path::absolute(std::env::temp_dir())?, logs).map(Arc::new)
}
