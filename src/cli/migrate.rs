//! `hookrail migrate`.

use anyhow::Context;

use super::database;
use super::output::{escaped, say};
use crate::config::{DatabaseFlags, Root, Settings};
use crate::store::db::migrate;

/// Create or update the schema `hookrail` without a worker
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
Examples:
  hookrail migrate --database-url postgres://owner@db/app --grant app
  hookrail migrate --database-url postgres://owner@db/app_test --grant app --for-tests
  hookrail migrate --print-sql > hookrail.sql")]
pub struct Args {
    #[command(flatten)]
    database: DatabaseFlags,
    /// Let this role call hookrail.publish, and nothing else. May be repeated
    #[arg(long, value_name = "ROLE")]
    grant: Vec<String>,
    /// Add the view hookrail.published and hookrail.reset(), which erases all events, for the owner and the
    /// roles of --grant. Never use it on a production database
    #[arg(long)]
    for_tests: bool,
    /// Print the SQL and connect to nothing. It is one statement, safe to run on any earlier version, and again
    #[arg(long)]
    print_sql: bool,
}

pub async fn run(root: &Root, Args { database, grant, for_tests, print_sql }: Args) -> anyhow::Result<()> {
    if print_sql {
        say!("{}", migrate::script(&grant, for_tests).trim_end());
        return Ok(());
    }
    let mut opened = database::open(root, &Settings::load(root, &database.into())?).await?;
    let migrated = if for_tests {
        migrate::run_for_tests(&mut opened.conn, &grant).await
    } else {
        migrate::run(&mut opened.conn, &grant).await
    };
    migrated.context("cannot migrate")?;
    say!("The schema hookrail is up to date.");
    if for_tests {
        say!("Tests can read hookrail.published and call hookrail.reset().");
    }
    for role in grant {
        say!("The role {} may publish{}.", escaped(&role), if for_tests { ", and use both" } else { "" });
    }
    Ok(())
}
