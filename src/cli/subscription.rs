//! `hookrail subscription`: adds, edits, shows and removes subscriptions through the API.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use awc::http::Method;

use super::access::{AccessFlags, MAX_FILE_BYTES};
use super::client::Client;
use super::field_flags::FieldFlags;
use super::output::{or_dash, say, table};
use super::status;
use crate::files;
use crate::model::input::Object;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::retry::RetryFields;
use crate::model::secret::{Secret, trimmed};
use crate::model::subscription::format::prose;
use crate::model::subscription::{RotationFields, SubscriptionFields};
use crate::model::time::Period;
use crate::model::{filter, headers};
use crate::service::fields::{self, Field, Typed};
use crate::service::types::{List, NewSecret, SubscriptionView, json};

/// Add, edit and remove subscriptions while the worker runs
#[derive(clap::Subcommand)]
pub enum Command {
    /// Add one. It gets the events that are published from now on
    #[command(after_help = "\
Examples:
  hookrail subscription add --id ci --repository releases --url https://ci.example.com/hooks
  hookrail subscription add --repository hookrail --format slack \\
    --url https://hooks.slack.com/services/T0/B0/x")]
    #[command(mut_arg("url", |url| url.required(true)))]
    Add {
        /// [default: a random one]
        #[arg(long)]
        id: Option<SubscriptionId>,
        /// [default: the token's own]
        #[arg(long)]
        repository: Option<Repository>,
        #[command(flatten)]
        fields: Fields,
    },
    /// Change the fields that are given. An empty value clears a field
    #[command(after_help = "\
Examples:
  hookrail subscription edit ci --retry-limit 3 --disable-after 24h
  hookrail subscription edit ci --order key --concurrency 100
  hookrail subscription edit ci --actions=")]
    Edit {
        id: SubscriptionId,
        #[command(flatten)]
        fields: Fields,
    },
    /// Delete one, with its cursor, attempts and parked events
    #[command(after_help = "Example:\n  hookrail subscription remove ci")]
    Remove { id: SubscriptionId },
    /// List them, with where they send
    #[command(after_help = "Example:\n  hookrail subscription list --repository releases")]
    List(status::Selection),
    /// Show all of one
    #[command(after_help = "Example:\n  hookrail subscription show ci")]
    Show { id: SubscriptionId },
    /// Replace its secret. The old one signs too for a while
    #[command(after_help = "Example:\n  hookrail subscription rotate-secret ci --overlap 1h")]
    RotateSecret {
        id: SubscriptionId,
        /// The new secret [default: a random one]
        #[arg(long, value_name = "FILE")]
        secret_file: Option<PathBuf>,
        #[arg(long, value_name = "DURATION", help = prose::overlap_help())]
        overlap: Option<Period>,
    },
}

#[derive(clap::Args)]
pub struct Fields {
    #[command(flatten)]
    flags: FieldFlags,
    #[command(flatten)]
    access: AccessFlags,
}

fn read_secret_file(path: &Path) -> anyhow::Result<String> {
    let text = files::read_file_or_pipe(path, MAX_FILE_BYTES).and_then(|bytes| files::require_text(&bytes));
    let secret = trimmed(&text.context("cannot read --secret-file")?).parse::<Secret>();
    Ok(secret.map_err(|problem| anyhow!("the secret in --secret-file {problem}"))?.expose().to_owned())
}

impl Fields {
    fn into_body(self) -> anyhow::Result<SubscriptionFields> {
        let Self { flags, access } = self;
        let header_lines = flags.texts(Field::Headers);
        let headers = if header_lines.is_empty() { None } else { Some(Some(headers::from_lines(header_lines)?)) };
        let retry = RetryFields {
            first: flags.value(Field::RetryFirst)?,
            max: flags.value(Field::RetryMax)?,
            limit: flags.whole_number(Field::RetryLimit)?,
        };
        let mut body = SubscriptionFields {
            secret: flags.path(Field::Secret).map(read_secret_file).transpose()?,
            actions: flags.edit_with(Field::Actions, |list| filter::entries(list.split(',')))?.map(Option::flatten),
            projects: flags.edit_with(Field::Projects, |list| filter::entries(list.split(',')))?.map(Option::flatten),
            retry: Some(Some(Object(retry))),
            headers,
            tenant: flags.value(Field::Tenant)?,
            ..fields::read(&flags)?
        };
        access.add_to(&mut body)?;
        Ok(body)
    }
}

/// Reports a create or an edit, which was asked for with `body`.
fn show_saved(done: &str, body: &SubscriptionFields, view: &SubscriptionView) {
    say!("{done} {}, which follows {} from after event {}.", view.id, view.repository, view.cursor);
    if let Some(warning) = &view.warning {
        say!("But {warning}.");
    }
    for pattern in &view.unknown_actions {
        say!("Is {pattern} spelled right? It matches nothing in the catalogue, and none of the feed's newest events.");
    }
    status::explain_change_of_order(view);
    if let Some(secret) = &view.secret
        && body.secret.is_none()
    {
        show_secret(secret);
    }
}

pub async fn run(client: &Client, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Add { id, repository, fields } => {
            let body = SubscriptionFields { id, repository, ..fields.into_body()? };
            client.show(&client.post("/subscriptions", &body).await?, |view| show_saved("Added", &body, &view))
        }
        Command::Edit { id, fields } => {
            let body = fields.into_body()?;
            let answer = client.call(Method::PATCH, &format!("/subscriptions/{id}"), json(&body)).await?;
            client.show(&answer, |view| show_saved("Changed", &body, &view))
        }
        Command::Remove { id } => {
            client.delete(&format!("/subscriptions/{id}")).await?;
            client.done(format_args!("Removed {id}."))
        }
        Command::List(selection) => client.show(&selection.fetch(client).await?, |list: List<SubscriptionView>| {
            let rows = list.items.into_iter().map(|view| {
                [
                    view.id.to_string(),
                    or_dash(view.rules.name),
                    view.repository.to_string(),
                    view.rules.format.to_string(),
                    view.source.to_string(),
                    or_dash(view.url),
                ]
            });
            table(["ID", "NAME", "REPOSITORY", "FORMAT", "SOURCE", "URL"], rows, "No subscriptions.");
        }),
        Command::Show { id } => client.show(&client.get(&format!("/subscriptions/{id}")).await?, show),
        Command::RotateSecret { id, secret_file, overlap } => {
            let body = RotationFields { secret: secret_file.as_deref().map(read_secret_file).transpose()?, overlap };
            let answer = client.post(&format!("/subscriptions/{id}/rotate-secret"), &body).await?;
            client.show(&answer, |new: NewSecret| {
                say!("Rotated the secret of {id}.");
                if secret_file.is_none() {
                    show_secret(&new.secret);
                }
            })
        }
    }
}

fn show_secret(secret: &str) {
    say!("Its secret is not shown again:\n\n  {secret}");
}

fn show(fields: serde_json::Map<String, serde_json::Value>) {
    let rows = fields.into_iter().map(|(name, value)| match value {
        serde_json::Value::String(text) => [name, text],
        other => [name, or_dash(Some(other).filter(|value| !value.is_null()))],
    });
    table(["", ""], rows, "");
}
