//! `hookrail check`: reports whatever would stop a start or a delivery and can be found without sending a webhook.

use anyhow::ensure;

use super::client::Client;
use super::output::{escaped, say};
use super::{AlreadyReported, database};
use crate::actors::health::Problem;
use crate::clock;
use crate::config::webhooks::WebhooksFile;
use crate::config::worker_info::WorkerInfo;
use crate::config::{ConfigSnapshot, Flags, Root, Settings, Watcher};
use crate::outbound::key_files::FileContents;
use crate::outbound::keys;
use crate::outbound::mail::{MailError, Smtp};
use crate::outbound::resolver::Resolver;
use crate::outbound::tls::Certificates;
use crate::store::access::key_check::{self, KeyChecks};
use crate::store::access::seal::Sealer;
use crate::store::cluster::{continuity, declarations};
use crate::store::db::migrate::{self, Schema};
use crate::store::db::{durability, private};
use crate::store::delivery::subscriptions;

pub async fn run(root: &Root, mut flags: Flags, json: bool) -> anyhow::Result<()> {
    // Check as the worker would: as its user, and with the flags and variables of the running worker, if there is one.
    root.become_owner()?;
    let running = WorkerInfo::read(root);
    if let Some(worker) = &running {
        let theirs = |name| worker.overridden.get(name).map(|given| given.text.clone());
        flags.webhooks_file =
            flags.webhooks_file.or(theirs("webhooks-file").map(|_| worker.webhooks_file.display().to_string()));
        flags.allow_private = flags.allow_private.or(theirs("allow-private"));
    }
    let (settings, problems) = Settings::load_with_problems(root, &flags);
    let mut problems = problems.0;
    let reading = Watcher::new(root.clone(), flags).read();
    let more = Vec::from_iter(reading.all_problems().0.into_iter().filter(|problem| !problems.contains(problem)));
    problems.extend(more);
    problems.extend(check_entries(&reading));
    if let Err(error) = check_mail_server(&settings, &reading).await {
        problems.push(format!("cannot use the mail server: {error}"));
    }
    if let Err(error) = check_proxy(&settings, &reading).await {
        problems.push(error.to_string());
    }
    match root.admin_token(true) {
        Err(error) => problems.push(format!("{error:#}")),
        Ok(None) if running.is_none() && !root.is_writable() => {
            problems.push("HOOKRAIL_ADMIN_TOKEN is not set, and the root is read-only, so no token can be made".into());
        }
        Ok(_) => {}
    }
    let key = root.secret_keys(true);
    if let Err(error) = &key {
        problems.push(format!("{error:#}"));
    }
    let reported = if running.is_some() { problems_of_running_worker(root).await } else { Vec::new() };
    let mut warnings = Vec::new();
    let database = match running {
        Some(WorkerInfo { private_database_url: None, .. }) if settings.database_url.is_none() => {
            Ok("not checked, since only the running worker has its URL")
        }
        _ => check_database(root, &settings, key.ok(), &reading.file, &mut problems, &mut warnings).await,
    };
    if let Err(error) = &database {
        problems.push(format!("{error:#}"));
    }
    // The worker's verdict on the files is ignored. They were checked above, and it may not have read their last edit
    // yet.
    let is_new = |problem: &String| !problems.contains(problem) && *problem != Problem::Configuration.to_string();
    problems.extend(Vec::from_iter(reported.into_iter().filter(is_new)));

    if json {
        say!("{}", serde_json::json!({"problems": problems, "warnings": warnings}));
    } else if problems.is_empty()
        && let Ok(database) = database
    {
        say!("Settings: right.");
        match reading.file.entries.len() {
            0 => say!("Subscription file: nothing is declared in {}.", reading.summary.webhooks_file.display()),
            count => say!("Subscription file: right, with its secrets ({count} in {}).", reading.file.path.display()),
        }
        say!("Database: {database}.");
        if settings.portal.mail.is_some() {
            say!("Mail server: it answers, and accepts the login and the sender.");
        }
    } else {
        for problem in &problems {
            say!("problem: {}", escaped(problem));
        }
    }
    if !json {
        for warning in warnings {
            say!("warning: {warning}");
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(AlreadyReported.into()) }
}

async fn problems_of_running_worker(root: &Root) -> Vec<String> {
    let health = async { Client::find(root, false)?.health().await };
    health.await.map(|health| health.problems).unwrap_or_default()
}

async fn check_mail_server(settings: &Settings, reading: &ConfigSnapshot) -> Result<(), MailError> {
    match (&settings.portal.mail, &reading.network) {
        (Some(mail), Ok(network)) => Smtp::new(mail, network)?.check().await,
        _ => Ok(()),
    }
}

async fn check_proxy(settings: &Settings, reading: &ConfigSnapshot) -> anyhow::Result<()> {
    let Some(proxy) = reading.network.as_ref().ok().and_then(|network| network.proxy.as_ref()) else { return Ok(()) };
    Ok(proxy.check(&Resolver::new(&settings.dns_servers)?).await?)
}

/// Checks each entry's secrets and certificates, and those of its addresses that need no DNS lookup.
fn check_entries(reading: &ConfigSnapshot) -> Vec<String> {
    let mut problems = Vec::new();
    for entry in &reading.file.entries {
        let file_contents = FileContents::read(entry.endpoint.files());
        let secrets = file_contents.secrets(entry, clock::now());
        let keys =
            secrets.and_then(|all| all.iter().try_for_each(|secret| keys::key(secret, entry.rules.format).map(drop)));
        let guard = reading.network.as_ref().map_or(Ok(()), |network| network.check_known(&entry.endpoint));
        let certificates = Certificates::load(&file_contents, &entry.endpoint.access)
            .and_then(|it| it.check_unexpired(clock::now()))
            .map_err(|invalid| invalid.to_string());
        let found =
            [keys, guard].into_iter().filter_map(Result::err).map(|error| error.to_string()).chain(certificates.err());
        problems.extend(found.map(|problem| reading.file.problem(&entry.id, problem)));
    }
    problems
}

/// Returns a description of the database's state. `key` is `None` if reading the secret key failed, and `Some(None)` if
/// there is no key.
async fn check_database(
    root: &Root,
    settings: &Settings,
    key: Option<Option<Sealer>>,
    file: &WebhooksFile,
    problems: &mut Vec<String>,
    warnings: &mut Vec<String>,
) -> anyhow::Result<&'static str> {
    if settings.database_url.is_none() && !root.has_private_database() {
        root.allow_private_database()?;
        ensure!(root.is_writable(), "the root is read-only, so no private database can be made; set DATABASE_URL");
        private::programs(root.path(), settings.postgres_bin.as_deref())?;
        return Ok("a private one will be made at the first start");
    }
    let mut opened = database::open(root, settings).await?;
    let conn = &mut opened.conn;
    warnings.extend(durability::warnings(conn).await?);
    match migrate::inspect(conn).await? {
        Schema::Unusable(why) => anyhow::bail!("the database cannot be used: {why}"),
        Schema::Absent | Schema::Behind => return Ok("it answers, and will be migrated at the next start"),
        Schema::Current => {}
    }
    problems.extend(file.clashes(&subscriptions::taken_by_api(conn, &file.ids()).await?).0);
    // A bad admin token has been reported already.
    let identity = root.worker_identity(true).or_else(|_| root.worker_identity(false))?;
    if continuity::diagnose(conn, &identity).await?.copy_hold {
        problems.push(Problem::CopyHold.to_string());
    }
    if !file.was_found() && declarations::any_await_a_file(conn).await? {
        problems.push(Problem::FileMissing.to_string());
    }
    if let Some(key) = key {
        if let Some(problem) = key_check::verify(conn, key.as_ref()).await? {
            problems.push(problem.to_string());
        }
        if let Some(sealer) = key.filter(Sealer::has_old_key) {
            if KeyChecks::read(conn).await?.is_on_new_key(&sealer) {
                return Ok("it answers, its schema is up to date, and it no longer needs HOOKRAIL_OLD_SECRET_KEY");
            }
            return Ok("it answers, its schema is up to date, and it needs the old key until `hookrail rekey` has run");
        }
    }
    Ok("it answers, and its schema is up to date")
}
