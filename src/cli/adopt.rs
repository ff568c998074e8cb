//! `hookrail adopt`: declares a restored or copied database to be the real one, or a copy, so that its workers deliver.

use anyhow::{Context, ensure};

use super::database;
use super::output::say;
use crate::config::{DatabaseFlags, Flags, Root, Settings, Watcher};
use crate::model::names::SubscriptionId;
use crate::store::Conn;
use crate::store::cluster::continuity;
use crate::store::db::migrate;

/// Say what a restored or copied database is, so that its workers send
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
A worker sends nothing from a database that was restored or copied, unless it or its root ran the
original. Either way out works with or without a running worker. Sequences jump ahead, so that no id
is used again.

Examples:
  hookrail adopt           This is now the real database, and the original is gone
  hookrail adopt --copy    This is a copy, as for staging")]
pub struct Args {
    /// Drop the original's subscriptions, tokens and secret key, and keep the events. Needs no key
    #[arg(long)]
    copy: bool,
    /// With --copy: go ahead although the database looks like the original, or the subscription file does
    #[arg(long, requires = "copy")]
    force: bool,
    #[command(flatten)]
    database: DatabaseFlags,
}

pub async fn run(root: &Root, Args { copy, force, database }: Args, json: bool) -> anyhow::Result<()> {
    let flags = Flags::from(database);
    let settings = Settings::load(root, &flags)?;
    let identity = root.worker_identity(true)?;
    let described = database::describe(root, &settings);
    let mut opened = database::open_used(root, &settings).await?;
    // One transaction, so that a refusal leaves even the schema's version as it was.
    let adopt = async |conn: &mut Conn| {
        migrate::run_within(conn, &[]).await.context("cannot migrate")?;
        let found = continuity::lock_and_diagnose(conn, &identity).await?;
        if copy && !force {
            ensure!(
                found.copy_hold,
                "{described} shows no sign of being a copy, and --copy would delete all its subscriptions and tokens. \
                 Nothing was changed. If it is a copy, add --force"
            );
            let file = Watcher::new(root.clone(), flags).read().file;
            let shared = continuity::still_declared(conn, &found, &file.ids()).await?;
            let shared = Vec::from_iter(shared.iter().map(SubscriptionId::as_str)).join(", ");
            ensure!(
                shared.is_empty(),
                "the subscription file here declares {shared}, as the original's does, so the copy might send to \
                 the original's receivers. Nothing was changed. Give the copy a file of its own, or add --force if \
                 those entries lead to its own receivers"
            );
        }
        if copy {
            continuity::forget_original(conn).await?;
        }
        Ok(continuity::adopt(conn).await?)
    };
    opened.conn.with_max_timeout().transaction(adopt).await?;
    if json {
        say!("{}", serde_json::json!({"adopted": true, "copy": copy}));
    } else if copy {
        say!(
            "Adopted {described} as a copy. The original's subscriptions, tokens and secret key are gone, and its events \
             are kept. Its workers send only to subscriptions that are made, or declared in their files, from now on."
        );
    } else {
        say!("Adopted {described} as the real one. Its workers send, and new sequences jump ahead.");
    }
    Ok(())
}
