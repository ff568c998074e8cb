//! The benchmark. Each measurement gets a new database, worker and receiver, and counts only if
//! every event arrived once and in order.

mod bare;
mod delay;
mod figures;
mod keys;
mod machine;
pub mod receiver;
mod rows;
mod steady;
mod testbed;

use std::path::PathBuf;

use anyhow::Context;
use clap::{Args, ValueEnum};

use self::figures::Table;
use self::rows::{Row, Run, Trouble};
use crate::common::worker::find_binary;

#[derive(Args)]
pub struct Options {
    /// What to measure [default: everything]
    #[arg(value_enum)]
    rows: Vec<Row>,
    /// The hookrail to measure
    #[arg(long, value_parser = find_binary)]
    binary: PathBuf,
    /// How many runs the medians are taken over
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// A tenth of the events and of the waiting: rough figures, quickly
    #[arg(long)]
    short: bool,
    /// In the row neighbours, cause only this trouble
    #[arg(long, value_enum, value_name = "TROUBLE")]
    only: Option<Trouble>,
    /// Keep the logs of the workers and of PostgreSQL in this folder
    #[arg(long)]
    logs: Option<PathBuf>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    machine::raise_open_file_limit()?;
    println!("{}\n", machine::describe().await?);
    let rows = if options.rows.is_empty() { Row::value_variants() } else { &options.rows };
    let mut table = Table::default();
    for number in 1..=options.runs {
        let mut run = Run::new(&options);
        for row in rows {
            let figures = run.measure(*row).await.with_context(|| format!("in {row:?}"))?;
            for figure in figures {
                eprintln!("run {number} of {}: {figure}", options.runs);
                table.add(figure);
            }
        }
    }
    let size = if options.short { ", at a tenth of the size" } else { "" };
    println!("\nMedians of {} runs{size}:\n\n{table}", options.runs);
    Ok(())
}
