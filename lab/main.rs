//! Development tools that drive real `hookrail` processes from outside, through the command line,
//! the API and SQL. Run them with `scripts/bench`, `scripts/chaos` and `scripts/upgrade`.

mod bench;
mod chaos;
mod common;
mod traffic;
mod upgrade;

use clap::Parser;

#[derive(Parser)]
enum Tool {
    /// Measure speed and memory against their targets
    Bench(bench::Options),
    /// Run workers through faults, and check what arrived against the promises
    Chaos(chaos::Options),
    /// Replace older workers one at a time under load, and check what arrived
    Upgrade(upgrade::Options),
    /// The benchmark's receiver, which it runs as a process of its own
    #[command(hide = true)]
    Receive(bench::receiver::ReceiverMode),
}

fn main() -> anyhow::Result<()> {
    let tool = Tool::parse();
    actix_rt::System::new().block_on(async {
        match tool {
            Tool::Bench(options) => bench::run(options).await,
            Tool::Chaos(options) => chaos::run(options).await,
            Tool::Upgrade(options) => upgrade::run(options).await,
            Tool::Receive(mode) => bench::receiver::serve(mode).await,
        }
    })
}
