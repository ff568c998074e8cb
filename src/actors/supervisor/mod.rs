//! Starts, replaces and stops every other actor. They end with the supervisor: if it crashes, the next
//! one joins the workers anew and starts from the stored cursors.

mod actor;
mod directory;
mod files;
mod heartbeat;
mod launch;
mod membership;
mod roster;
mod sharing;
mod state;

pub use self::launch::{Launch, Running};
