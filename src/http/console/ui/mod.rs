//! The parts that pages and forms are built from.

pub mod branding;
pub mod controls;
pub mod layout;
pub mod notices;
pub mod parts;
pub mod plot;
