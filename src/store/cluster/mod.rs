//! The workers that share a database: who runs what, and whether it is still the same database.

pub mod changes;
pub mod continuity;
pub mod declarations;
pub mod leases;
pub(super) mod manage;
