//! `hookrail action`: lists and edits the catalogue of actions.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::AlreadyReported;
use super::client::{Client, parse};
use super::output::{escaped, excerpt, or_dash, say, table};
use crate::config::Problems;
use crate::files::{self, LineIndex};
use crate::model::catalogue::{ActionFields, MAX_ACTIONS};
use crate::model::input::{self, Invalid};
use crate::model::names::Action;
use crate::model::reader::counted;
use crate::service::types::{ActionView, List};

/// Room for a full catalogue, with the largest example for each action.
const MAX_FILE_BYTES: u64 = 128 << 20;

/// Keep the catalogue of actions that the portal offers
#[derive(clap::Subcommand)]
pub enum Command {
    /// Add or replace those of a file. If any is wrong, nothing is changed
    #[command(after_help = "\
The file is JSON:
  {\"actions\": [{\"name\": \"order.paid\", \"description\": \"An order was paid.\", \"example\": {\"order\": 42}}]}

Examples:
  hookrail action load actions.json
  hookrail action load actions.json --prune")]
    Load {
        file: PathBuf,
        /// Also remove those that the file does not have
        #[arg(long)]
        prune: bool,
    },
    /// List them
    #[command(after_help = "Example:\n  hookrail action list")]
    List,
    /// Remove one. Its events are still published and delivered
    #[command(after_help = "Example:\n  hookrail action remove order.paid")]
    Remove { name: Action },
}

pub async fn run(client: &Client, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Load { file, prune } => load(client, &file, prune).await,
        Command::List => client.show(&client.all("/actions", "").await?, |list: List<ActionView>| {
            let rows = list.items.iter().map(|ActionView { name, description, example }| {
                [name.to_string(), excerpt(description, 70), or_dash(example.as_ref().map(|it| excerpt(it.get(), 30)))]
            });
            table(
                ["ACTION", "DESCRIPTION", "EXAMPLE"],
                rows,
                "The catalogue is empty. Fill it with `hookrail action load`.",
            );
        }),
        Command::Remove { name } => {
            client.delete(&format!("/actions/{name}")).await?;
            client.done(format_args!("Removed {name}."))
        }
    }
}

async fn load(client: &Client, path: &Path, prune: bool) -> anyhow::Result<()> {
    let text = files::read_file_or_pipe(path, MAX_FILE_BYTES).and_then(|bytes| files::require_text(&bytes));
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    let mut wanted = match parse_file(path, &text) {
        Ok(wanted) => wanted,
        Err(Problems(all)) => {
            for problem in all {
                eprintln!("error: {}", escaped(&problem));
            }
            return Err(AlreadyReported.into());
        }
    };
    let total = wanted.len();
    let present = parse::<List<ActionView>>(&client.all("/actions", "").await?)?.items;
    let mut not_in_file = Vec::new();
    for ActionView { name, description, example } in present {
        let is_same = |new: &ActionFields| {
            new.description.as_deref().unwrap_or_default().trim() == description
                && new.example.as_deref().map(RawValue::get) == example.as_deref().map(RawValue::get)
        };
        match wanted.get(&name) {
            Some(new) if is_same(new) => {
                wanted.remove(&name);
            }
            Some(_) => {}
            None => not_in_file.push(name),
        }
    }
    let removed = if prune { &not_in_file[..] } else { &[] };
    let count = total + not_in_file.len() - removed.len();
    anyhow::ensure!(
        count <= MAX_ACTIONS,
        "that would make {count} actions, over the limit of {MAX_ACTIONS}; see --prune"
    );
    for name in removed {
        client.delete(&format!("/actions/{name}")).await?;
    }
    for (name, fields) in &wanted {
        client.put(&format!("/actions/{name}"), fields).await.with_context(|| format!("cannot store {name}"))?;
    }
    let changed = wanted.len();
    let removed = removed.len();
    if client.json {
        say!("{}", serde_json::json!({"loaded": total, "changed": changed, "removed": removed}));
    } else {
        say!("Loaded {}: {changed} new or changed, and {removed} removed.", counted(total as i64, "action"));
    }
    Ok(())
}

/// Reports every invalid entry, with its line number.
fn parse_file(path: &Path, text: &str) -> Result<HashMap<Action, ActionFields>, Problems> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File<'a> {
        #[serde(borrow)]
        actions: Vec<&'a RawValue>,
    }
    let text = text.replace("\r\n", "\n");
    let File { actions } = input::parse(&text).map_err(|invalid| format!("{}: {invalid}", path.display()))?;
    if actions.len() > MAX_ACTIONS {
        return Err(format!("{}: actions is over the limit of {MAX_ACTIONS} entries", path.display()).into());
    }
    let lines = LineIndex::of(&text);
    let mut all = HashMap::new();
    let mut problems = Problems::default();
    for (entry, number) in actions.into_iter().zip(1..) {
        if let Err(invalid) = add_entry(&mut all, entry.get()) {
            let line = lines.of_part(&text, entry.get());
            problems.0.push(format!("{}, line {line}: entry {number}: {invalid}", path.display()));
        }
    }
    problems.or(all)
}

fn add_entry(all: &mut HashMap<Action, ActionFields>, json: &str) -> Result<(), Invalid> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Entry {
        name: Action,
        description: Option<String>,
        example: Option<Box<RawValue>>,
    }
    let Entry { name, description, example } = input::parse(json)?;
    let fields = ActionFields { description, example };
    fields.clone().check(name.clone())?;
    if all.contains_key(&name) {
        return Err(Invalid::new("name", "is used by an earlier entry too"));
    }
    all.insert(name, fields);
    Ok(())
}
