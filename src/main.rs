mod clock;
mod files;
mod log;
mod model;
mod outbound;
mod tls;

fn main() {}
