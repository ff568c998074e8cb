//! `hookrail configure`: adds, changes or removes one entry of the subscription file. It needs no token or database,
//! validates everything before it writes, and leaves a valid configuration if it is killed at any point.

mod plan;
mod writes;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use nix::unistd::geteuid;

use self::plan::{Change, NewEntry};
use super::output::{quoted, say};
use crate::config::worker_info::WorkerInfo;
use crate::config::{Flags, ReloadableSettings, Root, Settings, read_authorities};
use crate::model::filter;
use crate::model::names::SubscriptionId;
use crate::model::subscription::Subscription;
use crate::outbound::SendError;
use crate::outbound::guard::AllowList;
use crate::outbound::key_files::SECRET_CACHE_TIME;
use crate::outbound::keys::read_secret;
use crate::outbound::resolver::Resolver;

/// How long a running worker has to load the changed files, and how often its answer is looked for.
const WORKER_TIMEOUT: Duration = Duration::from_secs(20);
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Add, change or detach one subscription of the subscription file
#[derive(clap::Args)]
#[command(after_help = "\
It never contacts the receiver. With a worker on the root, it waits until the change is in force.

Examples:
  hookrail configure --webhook ci --webhook-repository releases \\
    --webhook-url https://ci.example.com/hooks --webhook-secret-file ci.secret
  hookrail configure --webhook-detach ci")]
pub struct Args {
    #[command(flatten)]
    set: Option<Set>,
    /// Remove this subscription, delete its secrets and forget its position
    #[arg(long, value_name = "ID", conflicts_with = "Set", required_unless_present = "Set")]
    webhook_detach: Option<SubscriptionId>,
}

#[derive(clap::Args)]
#[group(requires_all = ["webhook", "webhook_repository", "webhook_url", "webhook_secret_file"])]
struct Set {
    /// The subscription. With the same repository as before, it keeps its position
    #[arg(long, value_name = "ID", required = false)]
    webhook: SubscriptionId,
    #[arg(long, value_name = "REPOSITORY", required = false)]
    webhook_repository: String,
    #[arg(long, value_name = "URL", required = false)]
    webhook_url: String,
    /// It is copied into the root
    #[arg(long, value_name = "FILE", required = false)]
    webhook_secret_file: PathBuf,
    /// A second secret that signs too, for a rotation
    #[arg(long, value_name = "FILE")]
    webhook_next_secret_file: Option<PathBuf>,
    /// Only these actions [default: all]
    #[arg(long, value_name = "A,B")]
    webhook_actions: Option<String>,
    /// A private network to allow, or `loopback`. It stays until the last subscription is detached
    #[arg(long, value_name = "CIDR")]
    webhook_allow_private: Vec<String>,
    /// A certificate authority (PEM or DER) to trust. It stays as long
    #[arg(long, value_name = "FILE")]
    webhook_ca_file: Option<PathBuf>,
}

impl Set {
    fn read(self) -> anyhow::Result<NewEntry> {
        let networks = self.webhook_allow_private.join(",");
        networks.parse::<AllowList>().map_err(anyhow::Error::msg).context("--webhook-allow-private")?;
        let next = self.webhook_next_secret_file.map(|file| read_secret(&file, "--webhook-next-secret-file"));
        let authority = self.webhook_ca_file.map(|file| read_authorities(&file).context("--webhook-ca-file"));
        Ok(NewEntry {
            id: self.webhook,
            repository: self.webhook_repository,
            url: self.webhook_url,
            secret: read_secret(&self.webhook_secret_file, "--webhook-secret-file")?,
            next_secret: next.transpose()?,
            actions: self.webhook_actions,
            networks: filter::entries(networks.split(','))?.unwrap_or_default(),
            authority: authority.transpose()?.map(|(pem, _)| pem),
        })
    }
}

pub async fn run(root: &Root, args: Args) -> anyhow::Result<()> {
    let change = match args.webhook_detach {
        Some(id) => Change::Detach(id),
        None => Change::Set(args.set.context("--webhook is missing")?.read()?),
    };
    let acting_as = root.become_owner()?;
    apply(root, &change).await.map_err(|error| match (acting_as, error.downcast_ref().map(io::Error::kind)) {
        (Some(uid), Some(io::ErrorKind::PermissionDenied)) => {
            anyhow!(
                "{error:#}. It must belong to the worker's user: chown -R {uid} {}",
                quoted(root.path().join("config").display())
            )
        }
        (None, Some(io::ErrorKind::PermissionDenied)) | (_, Some(io::ErrorKind::ReadOnlyFilesystem)) => anyhow!(
            "{error:#}. This command must be able to write to the root. Run it where it can, or use \
             `hookrail subscription`, which needs only the API"
        ),
        _ => error,
    })
}

async fn apply(root: &Root, change: &Change) -> anyhow::Result<()> {
    let folder = root.webhooks_folder();
    if !folder.exists() {
        // Validate first, so that a refused change does not leave a new directory behind.
        plan::make(root, change)?;
        root.create_folder(&folder)?;
    }
    let lock = File::open(&folder).and_then(|folder| folder.lock().map(|()| folder));
    let _lock = lock.with_context(|| format!("cannot lock {}", folder.display()))?;

    refuse_overrides(root, change)?;
    let plan = plan::make(root, change)?;
    let undo = plan.writes.apply(root)?;
    let in_force = match wait_for_worker(root, &plan.record.mark) {
        Ok(in_force) => in_force,
        // A detach is never undone: the worker may already have deleted the cursor, and the restored entry would
        // then silently skip its backlog.
        Err(cause) if matches!(change, Change::Detach(_)) => {
            return Err(cause.context("the detach is written and stands, but the worker has not confirmed it"));
        }
        Err(cause) => {
            undo.apply(root).context("the old files could not be restored")?;
            return Err(cause.context("the worker did not take the change, so the old files were restored"));
        }
    };
    let refusal = match &plan.entry {
        Some(entry) => check_address(root, entry).await,
        None => None,
    };
    let side_effects = plan.side_effects();
    plan.finish(root, in_force)?;
    match change {
        Change::Set(wanted) => say!("Configured {} in {}.", wanted.id, root.webhooks_file().display()),
        Change::Detach(id) => say!("Detached {id}. Its position is forgotten."),
    }
    for effect in side_effects {
        say!("{effect}");
    }
    if let Some(error) = &refusal {
        say!("Nothing will be delivered, because {error}. Run this again with --webhook-allow-private.");
    }
    if !in_force {
        say!("No worker runs on {}: nothing is sent until one starts there.", root.path().display());
    } else if refusal.is_none() {
        say!("The worker has the change in force.");
    }
    if !in_force && geteuid().is_root() && root.owner_of(&folder).is_none() {
        say!(
            "Only root can read these files. For a worker that runs as another user: chown -R USER {}",
            quoted(folder.display())
        );
    }
    Ok(())
}

/// Returns why the address guard would block the entry's URL, if it would. It uses the running worker's flags and
/// variables if there is one, and otherwise this command's settings.
async fn check_address(root: &Root, entry: &Subscription) -> Option<SendError> {
    let running = WorkerInfo::read(root);
    let overridden = |name: &str| Some(running.as_ref()?.overridden.get(name)?.text.clone());
    let flags = Flags {
        allow_private: overridden("allow-private"),
        dns_server: overridden("dns-server"),
        ignore_variables: running.is_some(),
        ..Flags::default()
    };
    let resolver = Resolver::new(&Settings::load_with_problems(root, &flags).0.dns_servers).ok()?;
    ReloadableSettings::load(root, &flags).network.ok()?.check_with_lookup(&entry.endpoint, &resolver).await.err()
}

/// Fails if the change would have no effect, because the worker reads another subscription file or has a flag or
/// variable that overrides what this command writes.
fn refuse_overrides(root: &Root, change: &Change) -> anyhow::Result<()> {
    let ours = root.webhooks_file();
    let resolved = |file: &Path| Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?));
    let ensure_same_file = |origin: &str, file: &Path| {
        ensure!(
            resolved(file) == resolved(&ours),
            "{origin} makes the worker read {}, and this command writes {}",
            file.display(),
            ours.display()
        );
        Ok(())
    };
    let Some(worker) = WorkerInfo::read(root) else {
        let written =
            ReloadableSettings::load(root, &Flags { ignore_variables: true, ..Flags::default() }).webhooks_file?;
        return written.map_or(Ok(()), |file| ensure_same_file("webhooks-file in hookrail.toml", &file));
    };
    let origin = worker.overridden.get("webhooks-file").map_or("webhooks-file in hookrail.toml", |given| &given.origin);
    ensure_same_file(origin, &worker.webhooks_file)?;
    let Change::Set(wanted) = change else { return Ok(()) };
    if let Some(given) = worker.overridden.get("allow-private") {
        let theirs = given.text.parse::<AllowList>();
        let ours = wanted.networks.join(",").parse();
        let covered = theirs.ok().zip(ours.ok()).is_some_and(|(theirs, ours)| theirs.covers(&ours));
        ensure!(
            covered,
            "the worker's {} overrides --webhook-allow-private; add the network there, or unset it",
            given.origin
        );
    }
    if let Some(given) = worker.overridden.get("ca-file").filter(|_| wanted.authority.is_some()) {
        bail!("the worker's {} overrides --webhook-ca-file; add the authority to that file, or unset it", given.origin);
    }
    Ok(())
}

/// Waits until the worker has loaded the files with this `mark` and its cached secrets have expired. Returns `false`
/// if no worker runs on the root.
fn wait_for_worker(root: &Root, mark: &str) -> anyhow::Result<bool> {
    let began = Instant::now();
    while root.is_locked() {
        match WorkerInfo::read(root).filter(|worker| worker.mark == mark) {
            Some(WorkerInfo { problem: Some(problem), .. }) => bail!(problem),
            Some(_) if began.elapsed() > SECRET_CACHE_TIME => return Ok(true),
            _ => ensure!(
                began.elapsed() < WORKER_TIMEOUT,
                "it gave no answer within {} s; its database may be away",
                WORKER_TIMEOUT.as_secs()
            ),
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(false)
}
