//! The supervisor starts, replaces and stops every other actor. Those end with it: after a crash, the next supervisor
//! joins the workers again and resumes from the stored cursors.

mod actor;
mod checkpoints;
mod children;
mod delivery_actors;
mod files;
mod heartbeat;
mod launch;
mod lease_assignment;
mod membership;
mod owner_index;
mod state;

pub use self::launch::{Launcher, Running};
