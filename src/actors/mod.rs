//! The worker's actors. They share one thread. None holds state that it cannot read back from the database, so any of
//! them may crash.
//!
//! Each actor keeps its state in its struct, runs slow work as a future in its context, and receives the result as a
//! message. Actors know each other only through the types in `messages`.

mod address;
mod crash;
mod delivery;
mod error;
mod examination;
mod feed;
pub mod health;
mod housekeeper;
mod kind;
mod lease;
mod mailer;
mod messages;
mod meters;
mod metrics;
mod recorder;
mod recovery_probe;
mod restart;
mod sequencer;
mod supervisor;
mod system;
mod watchdog;

pub use self::error::WorkerError;
pub use self::supervisor::{Launcher, Running};
pub use self::system::System;
