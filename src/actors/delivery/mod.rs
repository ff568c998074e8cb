//! The DeliveryActor: one for each subscription that this worker runs.

mod actor;
mod assignment;
mod database;
mod report;
mod sender;
mod shares;
mod work;

pub use self::actor::DeliveryActor;
pub use self::assignment::{Assignment, DeliveryContext};
pub use self::shares::WorkerShares;
