//! The command line. It exits with 0, with 1 for a failure, and with 2 for wrong usage.

mod access;
mod action;
mod adopt;
mod advance;
mod check;
mod client;
mod configure;
mod control;
mod database;
mod demo;
mod event;
mod field_flags;
mod history;
mod listen;
mod migrate;
mod output;
mod publish;
mod rekey;
mod repository;
mod resend;
mod restamp;
mod serve;
mod status;
mod subscription;
mod test_mail;
mod token;
mod verify;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::client::Client;
use self::output::{escaped, say};
use crate::config::{DatabaseFlags, Flags, Root};
use crate::model::names::{Sequence, SubscriptionId};

/// Signed, ordered, at-least-once webhooks that need only PostgreSQL.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  hookrail demo      See it work
  hookrail serve     Run the worker
  hookrail status    See what is stuck, why, and what to do

Commands find the worker and its token from --root, or from HOOKRAIL_URL and HOOKRAIL_TOKEN.
Exit codes: 0 done, 1 failed, 2 wrong usage."
)]
struct Cli {
    /// The worker's directory. Also HOOKRAIL_ROOT [default: your data directory; /var/lib/hookrail for root]
    #[arg(long, global = true, value_name = "DIR", help_heading = "Common options")]
    root: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long, global = true, help_heading = "Common options")]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the worker
    #[command(after_help = "\
A setting comes from its flag, else its variable (--allow-private is HOOKRAIL_ALLOW_PRIVATE), else
<root>/config/hookrail.toml.

Examples:
  hookrail serve
  DATABASE_URL=postgres://app@db/app hookrail serve --listen 0.0.0.0:8470")]
    Serve(Flags),
    Demo(demo::Args),
    Status(status::Args),
    /// Check the settings, the subscription file, its secrets and the database. Nothing is sent
    #[command(after_help = "Example:\n  hookrail check --webhooks-file new.json")]
    Check(Flags),
    Publish(publish::Args),
    Listen(listen::Args),
    Configure(configure::Args),
    #[command(subcommand)]
    Subscription(subscription::Command),
    #[command(subcommand, visible_alias = "events")]
    Event(event::Command),
    Attempts(history::Attempts),
    /// Stop sending, and keep the backlog
    #[command(after_help = "Example:\n  hookrail pause ci")]
    Pause {
        id: SubscriptionId,
    },
    /// Go on after a pause, or re-enable
    #[command(after_help = "Example:\n  hookrail resume ci")]
    Resume {
        id: SubscriptionId,
    },
    /// Try again now, without waiting for the next retry
    #[command(after_help = "Example:\n  hookrail retry ci")]
    Retry {
        id: SubscriptionId,
    },
    /// List the events that have failed and wait for a retry, with their keys
    #[command(after_help = "Example:\n  hookrail stuck ci")]
    Stuck {
        id: SubscriptionId,
    },
    /// Park a stuck event, or the one that is next in line, and go on
    #[command(after_help = "Example:\n  hookrail skip ci 128")]
    Skip {
        id: SubscriptionId,
        /// The event, as `hookrail status` names it
        sequence: Sequence,
    },
    Resend(resend::Args),
    Replay(control::Replay),
    /// Send a signed test event. Exits with 1 if it fails
    #[command(after_help = "Example:\n  hookrail test ci")]
    Test {
        id: SubscriptionId,
    },
    TestMail(test_mail::Args),
    #[command(subcommand)]
    Parked(history::Parked),
    Changes(repository::Changes),
    #[command(subcommand)]
    Repository(repository::Command),
    #[command(subcommand, visible_alias = "actions")]
    Action(action::Command),
    Portal(repository::Portal),
    #[command(subcommand)]
    Token(token::Command),
    Migrate(migrate::Args),
    Rekey(rekey::Args),
    Adopt(adopt::Args),
    Advance(advance::Args),
    Restamp(restamp::Args),
    DatabaseUrl(database::Args),
    /// Print a shell's completion script
    #[command(after_help = "Example:\n  hookrail completions bash > /etc/bash_completion.d/hookrail")]
    Completions {
        shell: clap_complete::Shell,
    },
}

/// A failure that the command has already printed or logged.
#[derive(Debug, thiserror::Error)]
#[error("failed")]
struct AlreadyReported;

pub fn main() -> ExitCode {
    let cli = Cli::parse();
    let ended = std::panic::catch_unwind(|| actix::System::new().block_on(run(cli)));
    crate::log::flush();
    let error = match ended {
        Ok(Ok(())) => return ExitCode::SUCCESS,
        Ok(Err(error)) => error,
        Err(panic) => std::panic::resume_unwind(panic),
    };
    if !error.is::<AlreadyReported>() {
        eprintln!("error: {}", escaped(&format!("{error:#}")));
    }
    ExitCode::FAILURE
}

async fn run(Cli { root, json, command }: Cli) -> anyhow::Result<()> {
    let root = &Root::find(root)?;
    let client = || Client::find(root, json);
    match command {
        Command::Serve(flags) => serve::run(root, flags).await,
        Command::Demo(args) => demo::run(args).await,
        Command::Status(args) => status::run(&client()?, args).await,
        Command::Check(flags) => check::run(root, flags, json).await,
        Command::Publish(args) => publish::run(client, args).await,
        Command::Listen(args) => listen::run(root, args, json).await,
        Command::Configure(args) => configure::run(root, args).await,
        Command::Subscription(command) => subscription::run(&client()?, command).await,
        Command::Event(command) => event::run(&client()?, command).await,
        Command::Attempts(args) => history::attempts(&client()?, args).await,
        Command::Pause { id } => control::pause(&client()?, &id).await,
        Command::Resume { id } => control::resume(&client()?, &id).await,
        Command::Retry { id } => control::retry(&client()?, &id).await,
        Command::Stuck { id } => history::stuck(&client()?, &id).await,
        Command::Skip { id, sequence } => control::skip(&client()?, &id, sequence).await,
        Command::Resend(args) => resend::run(&client()?, args).await,
        Command::Replay(args) => control::replay(&client()?, args).await,
        Command::Test { id } => control::send(&client()?, &format!("/subscriptions/{id}/test")).await,
        Command::TestMail(args) => test_mail::run(root, args, json).await,
        Command::Parked(command) => history::parked(&client()?, command).await,
        Command::Changes(args) => repository::changes(&client()?, args).await,
        Command::Repository(command) => repository::run(&client()?, command).await,
        Command::Action(command) => action::run(&client()?, command).await,
        Command::Portal(args) => repository::portal(&client()?, args).await,
        Command::Token(command) => token::run(&client()?, command).await,
        Command::Migrate(args) => migrate::run(root, args).await,
        Command::Rekey(args) => rekey::run(root, args, json).await,
        Command::Adopt(args) => adopt::run(root, args, json).await,
        Command::Advance(args) => advance::run(root, args, json).await,
        Command::Restamp(args) => restamp::run(root, args, json).await,
        Command::DatabaseUrl(args) => database::run(root, args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hookrail", &mut script);
            say!("{}", String::from_utf8_lossy(&script).trim_end());
            Ok(())
        }
    }
}

impl From<DatabaseFlags> for Flags {
    fn from(database: DatabaseFlags) -> Self {
        Self { database, ..Self::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_that_parse() {
        fn visit(command: &clap::Command) {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n", " ");
            assert!(command.has_subcommands() || help.contains("hookrail "), "{command} has no example");
            for example in help.lines().filter_map(|line| line.strip_prefix("  hookrail ")) {
                let example = example.split(" > ").next().unwrap();
                let words = example.split_whitespace().take_while(|word| !word.starts_with(char::is_uppercase));
                assert!(Cli::try_parse_from(["hookrail"].into_iter().chain(words)).is_ok(), "{example}");
            }
            for subcommand in command.get_subcommands() {
                visit(subcommand);
            }
        }
        visit(&Cli::command());
    }
}
