//! Subscriptions, and how far each has got.

pub mod attempts;
pub mod commands;
pub mod control;
pub(super) mod definition;
pub mod gauges;
pub mod lagging;
pub mod parked;
pub mod progress;
pub mod resends;
mod save_rows;
pub mod saves;
pub mod status;
pub mod subscriptions;
pub mod waiting;
