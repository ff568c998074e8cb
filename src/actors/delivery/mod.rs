//! The DeliveryActor: one for each subscription that this worker runs.

mod actor;
mod database;
mod owned_subscription;
mod report;
mod sender;
mod shares;
mod work;

pub use self::actor::DeliveryActor;
pub use self::owned_subscription::{DeliveryContext, OwnedSubscription};
pub use self::shares::WorkerShares;
