//! `hookrail subscription`: adds, edits, shows and removes subscriptions through the API.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use awc::http::Method;

use super::access::AccessFlags;
use super::client::{Clearable, Client, clearable};
use super::output::{or_dash, say, table};
use super::status;
use crate::files;
use crate::model::input::{Invalid, Object};
use crate::model::names::{Repository, SubscriptionId};
use crate::model::order::{Order, RateLimit};
use crate::model::retry::RetryFields;
use crate::model::secret::{Secret, trimmed};
use crate::model::subscription::format::prose;
use crate::model::subscription::{Format, RotationFields, SubscriptionFields};
use crate::model::time::Period;
use crate::model::{filter, headers};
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
        /// [default: 24h]
        #[arg(long, value_name = "DURATION")]
        overlap: Option<Period>,
    },
}

#[derive(clap::Args)]
pub struct Fields {
    /// The receiver
    #[arg(long)]
    url: Option<String>,
    /// Free text
    #[arg(long)]
    name: Option<String>,
    #[arg(long, help = prose::choices())]
    format: Option<Format>,
    /// Only these actions, or prefixes such as 'artifact.*'
    #[arg(long, value_name = "A,B")]
    actions: Option<String>,
    /// Only the events of these projects
    #[arg(long, value_name = "A,B")]
    projects: Option<String>,
    /// The first pause after a failure
    #[arg(long, value_name = "DURATION")]
    retry_first: Option<Period>,
    /// The longest pause
    #[arg(long, value_name = "DURATION")]
    retry_max: Option<Period>,
    /// Park an event after this many retries
    #[arg(long, value_name = "N", value_parser = clearable::<u32>)]
    retry_limit: Option<Clearable<u32>>,
    /// Disable it after failing this long
    #[arg(long, value_name = "DURATION", value_parser = clearable::<Period>)]
    disable_after: Option<Clearable<Period>>,
    /// A request header. Repeat it for each; together they replace the old ones
    #[arg(long = "header", value_name = "NAME: VALUE")]
    headers: Vec<String>,
    /// Send up to this many waiting events in a request
    #[arg(long, value_name = "N", value_parser = clearable::<u32>)]
    batch: Option<Clearable<u32>>,
    /// feed (the default) keeps all events in order, key those of each key, and none no order
    #[arg(long)]
    order: Option<Order>,
    /// With --order key or none: the most requests at once [default: 16]
    #[arg(long, value_name = "N", value_parser = clearable::<u32>)]
    concurrency: Option<Clearable<u32>>,
    #[arg(help = format!("The most requests a second, evenly spaced [default: {}]", prose::rate_limits("")))]
    #[arg(long, value_name = "N", value_parser = clearable::<RateLimit>)]
    rate_limit: Option<Clearable<RateLimit>>,
    /// How long the receiver has to answer, from 1s to 30s [default: 10s]
    #[arg(long, value_name = "DURATION", value_parser = clearable::<Period>)]
    timeout: Option<Clearable<Period>>,
    /// Take the secret from this file [default: a random one]
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Hand it over to the repository's customer. --tenant=false takes it back
    #[arg(long, num_args = 0..=1, require_equals = true, default_missing_value = "true", value_name = "BOOL")]
    tenant: Option<bool>,
    #[command(flatten)]
    access: AccessFlags,
}

fn read_secret_file(path: &Path) -> anyhow::Result<String> {
    let text = files::read_file_or_pipe(path, 1 << 20).and_then(|bytes| files::require_text(&bytes));
    let secret = trimmed(&text.context("cannot read --secret-file")?).parse::<Secret>();
    Ok(secret.map_err(|problem| anyhow!("the secret in --secret-file {problem}"))?.expose().to_owned())
}

impl Fields {
    fn into_body(self) -> anyhow::Result<SubscriptionFields> {
        let headers = headers::from_lines(self.headers.iter().map(String::as_str))?;
        let actions = self.actions.map(|list| filter::entries(list.split(','))).transpose();
        let retry = RetryFields { first: self.retry_first, max: self.retry_max, limit: self.retry_limit };
        Ok(SubscriptionFields {
            url: self.url,
            secret: self.secret_file.as_deref().map(read_secret_file).transpose()?,
            name: self.name.map(|name| Some(name).filter(|name| !name.is_empty())),
            format: self.format,
            actions: actions.map_err(|problem| Invalid::new("actions", problem))?,
            projects: self.projects.map(|list| filter::entries(list.split(','))).transpose()?,
            retry: Some(Some(Object(retry))),
            disable_after: self.disable_after,
            headers: (!self.headers.is_empty()).then_some(Some(headers)),
            batch: self.batch,
            order: self.order.map(Some),
            concurrency: self.concurrency,
            rate_limit: self.rate_limit,
            tenant: self.tenant,
            timeout: self.timeout,
            ..self.access.into_fields()?
        })
    }
}

pub async fn run(client: &Client, command: Command) -> anyhow::Result<()> {
    let saved = |done, secret_is_known: bool| {
        move |view: SubscriptionView| {
            say!("{done} {}, which follows {} from after event {}.", view.id, view.repository, view.cursor);
            view.warning.iter().for_each(|warning| say!("But {warning}."));
            for pattern in &view.unknown_actions {
                say!(
                    "Is {pattern} spelled right? It matches nothing in the catalogue, and none of the feed's newest events."
                );
            }
            status::explain_change_of_order(&view);
            view.secret.filter(|_| !secret_is_known).into_iter().for_each(|secret| show_secret(&secret));
        }
    };
    match command {
        Command::Add { id, repository, fields } => {
            let body = SubscriptionFields { id, repository, ..fields.into_body()? };
            client.show(&client.post("/subscriptions", &body).await?, saved("Added", body.secret.is_some()))
        }
        Command::Edit { id, fields } => {
            let body = fields.into_body()?;
            let answer = client.call(Method::PATCH, &format!("/subscriptions/{id}"), json(&body)).await?;
            client.show(&answer, saved("Changed", body.secret.is_some()))
        }
        Command::Remove { id } => {
            client.delete(&format!("/subscriptions/{id}")).await?;
            client.done(format_args!("Removed {id}."))
        }
        Command::List(selection) => client.show(&selection.fetch(client).await?, |list: List<SubscriptionView>| {
            let rows = list.items.into_iter().map(|view| {
                let [id, repository, format] =
                    [view.id.as_str(), view.repository.as_str(), view.rules.format.as_str()].map(String::from);
                [id, or_dash(view.rules.name), repository, format, view.source.to_string(), or_dash(view.url)]
            });
            table(["ID", "NAME", "REPOSITORY", "FORMAT", "SOURCE", "URL"], rows, "No subscriptions.");
        }),
        Command::Show { id } => client.show(&client.get(&format!("/subscriptions/{id}")).await?, show),
        Command::RotateSecret { id, secret_file, overlap } => {
            let body = RotationFields { secret: secret_file.as_deref().map(read_secret_file).transpose()?, overlap };
            let answer = client.post(&format!("/subscriptions/{id}/rotate-secret"), &body).await?;
            client.show(&answer, |new: NewSecret| {
                say!("Rotated the secret of {id}.");
                secret_file.is_none().then(|| show_secret(&new.secret));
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
