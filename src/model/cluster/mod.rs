//! The rules by which workers share a database.

pub mod continuity;
pub mod lease_assignment;
pub mod silence;
pub mod skew;
