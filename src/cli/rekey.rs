//! `hookrail rekey`: runs the steps of a change of the secret key, and shows their progress.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::sleep;

use super::database;
use super::output::say;
use crate::config::{DatabaseFlags, Root, Settings};
use crate::model::cluster::silence::{GRACE, LEASE, SilenceWatch};
use crate::store::access::key_check::KeyChecks;
use crate::store::access::rekey::{self, BatchOutcome, KeyHolder, Rekey, RekeyCounts};
use crate::store::access::seal::Sealer;
use crate::store::cluster::leases;
use crate::store::cluster::leases::Roll;
use crate::store::db::migrate::{self, Schema};
use crate::store::{self, Conn};

const POLL: Duration = Duration::from_millis(100);
/// How often progress is printed where there is no terminal, as in a job's log.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Encrypt everything in the database with a new secret key, while the workers run
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
1. Restart every worker with the new key as HOOKRAIL_SECRET_KEY, and the old one as HOOKRAIL_OLD_SECRET_KEY.
2. Run this with the same two variables. If it is interrupted, run it again.
3. Remove HOOKRAIL_OLD_SECRET_KEY. Keep the old key for as long as you keep backups from before.

Example:
  hookrail rekey --database-url postgres://hookrail@db/app")]
pub struct Args {
    #[command(flatten)]
    database: DatabaseFlags,
}

pub async fn run(root: &Root, Args { database }: Args, json: bool) -> anyhow::Result<()> {
    let settings = Settings::load(root, &database.into())?;
    let sealer = root.secret_keys(true)?.filter(Sealer::has_old_key).context(
        "two different keys are needed: the new one as HOOKRAIL_SECRET_KEY (or secret.key in the root), and the old \
         one as HOOKRAIL_OLD_SECRET_KEY",
    )?;
    let described = database::describe(root, &settings);
    let mut opened = database::open_used(root, &settings).await?;
    let conn = opened.conn.with_max_timeout();
    match migrate::inspect(conn).await? {
        Schema::Current => {}
        Schema::Unusable(why) => bail!("the database cannot be used: {why}"),
        Schema::Absent | Schema::Behind => bail!("the schema is from an older Hookrail; upgrade the workers first"),
    }
    if KeyChecks::read(conn).await?.is_on_new_key(&sealer) {
        if json {
            print_json(false, RekeyCounts::default());
        } else {
            say!(
                "Nothing was changed: {described} already uses only the key in HOOKRAIL_SECRET_KEY. If no earlier run \
                 has finished, the two keys are swapped."
            );
        }
        return Ok(());
    }
    let rekey = begin(conn, &sealer).await?;
    let unfinished = "the change of keys is unfinished, and nothing is lost; keep both keys and run this again";
    let counts = complete(conn, rekey).await.context(unfinished)?;
    if json {
        print_json(true, counts);
        return Ok(());
    }
    say!("Encrypted again: {} subscriptions, {} response bodies.", counts.subscriptions, counts.responses);
    if counts.unreadable > 0 {
        say!("Left unchanged, because neither key decrypts them: {} values.", counts.unreadable);
    }
    say!(
        "Done: {described} needs only the new key. Remove HOOKRAIL_OLD_SECRET_KEY, and keep that key with older backups."
    );
    Ok(())
}

fn print_json(changed: bool, RekeyCounts { subscriptions, responses, unreadable, .. }: RekeyCounts) {
    say!(
        "{}",
        json!({"changed": changed, "subscriptions": subscriptions, "responses": responses, "unreadable": unreadable})
    );
}

/// Begins the change of keys. Fails if a running worker lacks one of the keys. If such a worker sends no heartbeats,
/// waits for its lease to expire.
async fn begin<'a>(conn: &mut Conn, sealer: &'a Sealer) -> anyhow::Result<Rekey<'a>> {
    let mut wait = WorkerWait::new();
    let mut first_heartbeats = HashMap::new();
    loop {
        let lacking = match Rekey::begin(conn, sealer).await? {
            Ok(rekey) => return Ok(rekey),
            Err(lacking) => lacking,
        };
        for worker in &lacking {
            // A heartbeat that has moved shows that the worker is alive.
            let first_heartbeat = *first_heartbeats.entry(worker.id).or_insert(worker.heartbeat_at);
            ensure!(
                first_heartbeat == worker.heartbeat_at,
                "the worker {} does not have both keys. Restart every worker with the same HOOKRAIL_SECRET_KEY and \
                 HOOKRAIL_OLD_SECRET_KEY as this command, and run it again. Nothing was changed",
                worker.id
            );
        }
        wait.pause(conn, &lacking).await?;
    }
}

async fn complete(conn: &mut Conn, mut rekey: Rekey<'_>) -> anyhow::Result<RekeyCounts> {
    let mut wait = WorkerWait::new();
    loop {
        let late = rekey.workers_on_old_key(conn).await?;
        if late.is_empty() {
            break;
        }
        wait.pause(conn, &late).await?;
    }
    let earlier_saves = rekey::saves_in_progress(conn).await?;
    while rekey::saves_in_progress(conn).await?.iter().any(|save| earlier_saves.contains(save)) {
        sleep(POLL).await;
    }

    let total = rekey::rows_to_read(conn).await?;
    let style = ProgressStyle::with_template("{bar:40} {human_pos} of {human_len} rows, {eta} left")?;
    let bar = ProgressBar::new(total).with_style(style);
    let mut next_line = Instant::now();
    loop {
        let done = rekey.counts.rows_read.min(total);
        bar.set_position(done);
        if !std::io::stderr().is_terminal() && Instant::now() >= next_line {
            eprintln!("{done} of {total} rows");
            next_line = Instant::now() + LOG_INTERVAL;
        }
        match rekey.next_batch(conn).await? {
            BatchOutcome::Written => {}
            BatchOutcome::Contended => sleep(POLL).await,
            BatchOutcome::NoneLeft => break,
        }
    }
    bar.finish_and_clear();
    Ok(rekey.finish(conn).await?)
}

/// A wait for workers' heartbeats. It removes the workers whose lease has expired, since no other worker may be
/// running to do that.
struct WorkerWait {
    began: Instant,
    has_explained: bool,
    silence: SilenceWatch,
}

impl WorkerWait {
    fn new() -> Self {
        Self { began: Instant::now(), has_explained: false, silence: SilenceWatch::default() }
    }

    async fn pause(&mut self, conn: &mut Conn, workers: &[KeyHolder]) -> store::Result<()> {
        sleep(5 * POLL).await;
        let Roll { heartbeats, database_time: Some(now), .. } = leases::roll(conn).await? else { return Ok(()) };
        let expired = self.silence.look(&heartbeats, now, Instant::now());
        if self.began.elapsed() < GRACE {
            return Ok(());
        }
        if !self.has_explained {
            self.has_explained = true;
            let ids = Vec::from_iter(workers.iter().map(|worker| worker.id.to_string())).join(", ");
            eprintln!("Waiting up to {} s for workers that send no heartbeat: {ids}", LEASE.as_secs());
        }
        store::manage(conn, async |conn| leases::reap(conn, &expired).await).await
    }
}
