//! Black-box tests of the built `hookrail` binary, against a real PostgreSQL and real sockets.

mod access;
mod batches;
mod commands;
mod configure;
mod console;
mod crashes;
mod database;
mod database_url;
mod delivery;
mod file;
mod formats;
mod monitoring;
mod overload;
mod policies;
mod publish_http;
mod publish_sql;
mod receivers;
mod retention;
mod startup;
mod steering;
mod subscriptions;
mod support;
mod tenants;
mod upgrade;
mod workers;
