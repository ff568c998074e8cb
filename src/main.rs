//! Hookrail: signed, ordered, at-least-once webhooks that need only PostgreSQL.
//!
//! Imports run one way: `cli`, `http`, `service`, `actors`, `config`, then `store` and `outbound`, then `model`.

mod actors;
mod cli;
mod clock;
mod config;
mod files;
mod http;
mod log;
mod model;
mod outbound;
mod service;
mod store;
mod tls;

/// Faster than the system's for our many small allocations, and it gives large ones back.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    cli::main()
}
