//! The pages and their tabs. `console::routes` gives each its path.

pub mod attempts;
pub mod catalogue;
pub mod event;
pub mod feeds;
pub mod overview;
pub mod parked;
pub mod search;
pub mod settings;
pub mod sign_in;
pub mod status;
pub mod subscription;
pub mod tokens;
pub mod verify;
