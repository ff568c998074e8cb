mod actors;
mod clock;
mod config;
mod files;
mod http;
mod log;
mod model;
mod outbound;
mod store;
mod tls;

fn main() {}
