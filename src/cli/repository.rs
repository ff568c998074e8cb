//! `repository` and `changes`.

use super::client::{Client, parse};
use super::output::{print_events, say, table};
use crate::model::names::{Repository, Sequence};
use crate::service::types::{self, List, RepositoryView};

/// List or erase repositories
#[derive(clap::Subcommand)]
pub enum Command {
    /// List them, with their heads
    #[command(after_help = "Example:\n  hookrail repository list")]
    List,
    /// Erase its events, subscriptions, attempts and tokens, for good
    #[command(after_help = "Example:\n  hookrail repository erase acme --yes")]
    Erase {
        repository: Repository,
        /// It cannot be undone, so this must be given
        #[arg(long, required = true)]
        yes: bool,
    },
}

/// Read a page of a repository's feed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookrail changes releases --after 120")]
pub struct Changes {
    repository: Repository,
    /// [default: the newest events]
    #[arg(long, value_name = "SEQUENCE")]
    after: Option<Sequence>,
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
}

pub async fn run(client: &Client, command: Command) -> anyhow::Result<()> {
    match command {
        Command::List => client.show(&client.all("/repositories", "").await?, |list: List<RepositoryView>| {
            let rows = list.items.iter().map(|repository| [repository.name.to_string(), repository.head.to_string()]);
            table(["REPOSITORY", "HEAD"], rows, "No repositories. One exists once an event is published to it.");
        }),
        Command::Erase { repository, .. } => {
            client.delete(&format!("/repositories/{repository}")).await?;
            client.done(format_args!("Erased {repository}."))
        }
    }
}

pub async fn changes(client: &Client, Changes { repository, after, limit }: Changes) -> anyhow::Result<()> {
    let page = async |after: Sequence| {
        client.get(&format!("/repositories/{repository}/changes?after={after}&limit={limit}")).await
    };
    let (after, answer) = match after {
        Some(after) => (after, page(after).await?),
        None => {
            let (head, mut back) = (parse::<types::Changes>(&page(Sequence(i64::MAX)).await?)?.head, i64::from(limit));
            loop {
                let after = Sequence((head.0 - back).max(0));
                match page(after).await {
                    // Retention has kept fewer than that.
                    Err(_) if back > 0 => back = back.min(head.0) / 2,
                    answer => break (after, answer?),
                }
            }
        }
    };
    client.show(&answer, |page: types::Changes| {
        print_events(&page.items, &format!("No events after {after}."));
        page.next.into_iter().for_each(|next| say!("\nThe head is {}. For more: --after {next}", page.head));
    })
}
