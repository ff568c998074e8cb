//! The commands about a repository: `repository`, `portal` and `changes`.

use super::client::{Clearable, Client, clearable, parse};
use super::output::{or_dash, print_events, say, table};
use crate::model::input::Invalid;
use crate::model::links::WebUrl;
use crate::model::names::{Repository, Sequence};
use crate::model::time::Period;
use crate::model::{filter, notice};
use crate::service::types::{
    self, List, PageSize, PortalFields, PortalLink, RepositoryFields, RepositorySettingsView, RepositoryView,
};

/// List, set up or erase repositories
#[derive(clap::Subcommand)]
pub enum Command {
    /// List them, with their heads
    #[command(after_help = "Example:\n  hookrail repository list")]
    List,
    /// Show who is told by mail, and the way back to your product
    #[command(after_help = "Example:\n  hookrail repository show acme")]
    Show { repository: Repository },
    /// Change those. An empty value clears one
    #[command(
        group = clap::ArgGroup::new("change").required(true).multiple(true),
        after_help = "\
Examples:
  hookrail repository set acme --notify ops@acme.example --return-url https://app.example.com/webhooks
  hookrail repository set hookrail --notify oncall@example.com"
    )]
    Set {
        repository: Repository,
        /// Told of trouble with its tenants' subscriptions. Those of the repository hookrail are told of all
        #[arg(long, group = "change", value_name = "A,B")]
        notify: Vec<String>,
        /// Your product's page that opens the portal
        #[arg(long, group = "change", value_name = "URL", value_parser = clearable::<WebUrl>)]
        return_url: Option<Clearable<WebUrl>>,
    },
    /// Erase its events, subscriptions, attempts, tokens and mail recipients, and the notices about it, for good
    #[command(after_help = "Example:\n  hookrail repository erase acme --yes")]
    Erase {
        repository: Repository,
        /// It cannot be undone, so this must be given
        #[arg(long, required = true)]
        yes: bool,
    },
}

/// Print a link that opens a customer's portal once
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hookrail portal acme --return-url https://app.example.com/settings\n  hookrail portal acme --close"
)]
pub struct Portal {
    repository: Repository,
    /// The way back to your product [default: the repository's]
    #[arg(long, value_name = "URL")]
    return_url: Option<WebUrl>,
    /// When the link and its sign-in end [default: the link after 15m, the sign-in after 12h]
    #[arg(long, value_name = "DURATION")]
    expires_in: Option<Period>,
    /// End all its links and sign-ins instead
    #[arg(long, conflicts_with_all = ["return_url", "expires_in"])]
    close: bool,
}

/// Read a page of a repository's feed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookrail changes releases --after 120")]
pub struct Changes {
    repository: Repository,
    /// [default: the newest events]
    #[arg(long, value_name = "SEQUENCE")]
    after: Option<Sequence>,
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=PageSize::MAX.0 as i64))]
    limit: u32,
}

pub async fn run(client: &Client, command: Command) -> anyhow::Result<()> {
    match command {
        Command::List => client.show(&client.all("/repositories", "").await?, |list: List<RepositoryView>| {
            let rows = list.items.iter().map(|repository| [repository.name.to_string(), repository.head.to_string()]);
            table(["REPOSITORY", "HEAD"], rows, "No repositories. One exists once an event is published to it.");
        }),
        Command::Show { repository } => client.show(&client.get(&format!("/repositories/{repository}")).await?, show),
        Command::Set { repository, notify, return_url } => {
            let addresses = filter::entries(notify.iter().flat_map(|list| notice::split_addresses(list)));
            let addresses = addresses.map_err(|problem| Invalid::new("--notify", problem))?;
            let fields = RepositoryFields { notify: (!notify.is_empty()).then_some(addresses), return_url };
            client.show(&client.put(&format!("/repositories/{repository}"), &fields).await?, show)
        }
        Command::Erase { repository, .. } => {
            let count = client.erase(&format!("/repositories/{repository}")).await?;
            anyhow::ensure!(count > 0, "there is no repository {repository}; `hookrail repository list` has the names");
            client.done(format_args!("Erased {repository}."))
        }
    }
}

fn show(RepositorySettingsView { name, notify, return_url, sends_mail }: RepositorySettingsView) {
    let addresses = notify.iter().map(ToString::to_string).reduce(|all, next| format!("{all}, {next}"));
    let rows = [("repository", name.to_string()), ("notify", or_dash(addresses)), ("returnUrl", or_dash(return_url))];
    table(["", ""], rows.map(|(label, value)| [label.into(), value]), "");
    if !sends_mail && !notify.is_empty() {
        say!("\nThis worker sends no mail: start it with --smtp-url and --mail-from.");
    }
}

pub async fn portal(
    client: &Client,
    Portal { repository, return_url, expires_in, close }: Portal,
) -> anyhow::Result<()> {
    let path = format!("/repositories/{repository}/portal");
    if close {
        client.delete(&path).await?;
        return client.done(format_args!("Ended the portal's links and sign-ins for {repository}."));
    }
    client.show(&client.post(&path, &PortalFields { return_url, expires_in }).await?, |link: PortalLink| {
        say!("{}", link.url)
    })
}

pub async fn changes(client: &Client, Changes { repository, after, limit }: Changes) -> anyhow::Result<()> {
    let page = async |after: Sequence| {
        client.get(&format!("/repositories/{repository}/changes?after={after}&limit={limit}")).await
    };
    let (after, answer) = match after {
        Some(after) => (after, page(after).await?),
        None => {
            let head = parse::<types::Changes>(&page(Sequence(i64::MAX)).await?)?.head;
            let mut back = i64::from(limit);
            loop {
                let after = Sequence((head.0 - back).max(0));
                match page(after).await {
                    // Retention may have deleted the events that far back, so ask for half as many.
                    Err(_) if back > 0 => back = back.min(head.0) / 2,
                    answer => break (after, answer?),
                }
            }
        }
    };
    client.show(&answer, |page: types::Changes| {
        print_events(&page.items, &format!("No events after {after}."));
        if let Some(next) = page.next {
            say!("\nThe head is {}. For more: --after {next}", page.head);
        }
    })
}
