//! A database URL means what it does for psql, and is never less safe. Every row runs through both.

mod certificates;
mod hosts;
mod parameters;
mod tls;
