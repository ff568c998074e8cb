//! Telling people about failing subscriptions.

pub mod alerts;
pub mod mail;
