//! `hookrail token`: creates, lists and revokes API tokens.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::client::{Client, parse};
use super::output::{or_dash, relative_time, say, table, utc_time};
use crate::model::names::Repository;
use crate::model::time::Period;
use crate::model::token::{Role, TokenFields};
use crate::service::types::{List, NewToken, TokenQuery, TokenView};

const AFTER_TOKEN_FILE: &str = " It was in a worker's file admin.token, which the commands on its machine use. They fail \
    until that worker is restarted, which writes a new one, unless HOOKRAIL_TOKEN holds another admin token.";

/// Make, list and revoke tokens
#[derive(clap::Subcommand)]
pub enum Command {
    /// Make one, with a link that opens the console once
    #[command(
        visible_alias = "add",
        after_help = "\
Examples:
  hookrail token create --name shop --role publish --repository orders
  hookrail token create --name acme --role manage --repository acme
  hookrail token create --name me --role admin --expires-in 12h"
    )]
    Create {
        /// Who or what it is for
        #[arg(long)]
        name: String,
        /// admin, publish, read or manage
        #[arg(long)]
        role: Role,
        /// The only repository that it sees. Never for admin, always for manage
        #[arg(long)]
        repository: Option<Repository>,
        #[arg(long, value_name = "DURATION")]
        expires_in: Option<Period>,
    },
    /// List those that still work, newest first
    #[command(after_help = "Examples:\n  hookrail token list\n  hookrail token list --contains acme")]
    List {
        /// Only those with this in their id, name, role or repository
        #[arg(long, value_name = "TEXT")]
        contains: Option<String>,
    },
    /// Revoke one, and end its sign-ins
    #[command(visible_alias = "remove", after_help = "Example:\n  hookrail token revoke tok_5f0c9a3e1b7d2c48")]
    Revoke { id: String },
}

pub async fn run(client: &Client, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Create { name, role, repository, expires_in } => {
            let answer = client.post("/tokens", &TokenFields { name, role, repository, expires_in }).await?;
            client.show(&answer, |made: NewToken| {
                say!("Made {}. The token is not shown again:\n\n  {}", made.id, made.token);
                if role != Role::Publish {
                    say!("\nThis link opens the console once, within 15 minutes:\n\n  {}", made.sign_in_url);
                }
            })
        }
        Command::List { contains } => {
            let query = serde_urlencoded::to_string(TokenQuery { contains, ..TokenQuery::default() })?;
            client.show(&client.all("/tokens", &query).await?, |list: List<TokenView>| {
                let rows = list.items.into_iter().map(|token| {
                    let made = utc_time(token.created_at);
                    let expires = relative_time(token.expires_at);
                    let name = if token.own { format!("{} (in use here)", token.name) } else { token.name };
                    [token.id, name, token.role.to_string(), or_dash(token.repository), made, expires]
                });
                table(["ID", "NAME", "ROLE", "REPOSITORY", "MADE", "EXPIRES"], rows, "No tokens.");
            })
        }
        Command::Revoke { id } => {
            let in_files: List<TokenView> = parse(&client.all("/tokens", "contains=admin.token").await?)?;
            let is_in_file = in_files.items.iter().any(|token| token.id == id && token.is_in_token_file());
            client.delete(&format!("/tokens/{}", utf8_percent_encode(&id, NON_ALPHANUMERIC))).await?;
            client.done(format_args!("Revoked {id}.{}", if is_in_file { AFTER_TOKEN_FILE } else { "" }))
        }
    }
}
