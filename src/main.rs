//! Hookrail: signed, ordered, at-least-once webhooks that need only PostgreSQL.
//!
//! Imports run one way: `cli`, `http`, `service`, `actors`, `config`, then `store` and `outbound`, then `schedule`,
//! then `model`.

mod actors;
mod cli;
mod clock;
mod config;
mod files;
mod http;
mod log;
mod model;
mod outbound;
mod schedule;
mod service;
mod store;
mod tls;

/// mimalloc is faster than the system allocator for many small allocations, and returns large ones to the system.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
