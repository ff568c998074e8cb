//! `hookrail serve`: starts a worker, and stops it on a signal.

use std::net::{SocketAddr, TcpListener};

use actix_web::dev::{Server, ServerHandle};
use anyhow::{Context, bail};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::net::TcpSocket;
use tokio::signal::unix::{SignalKind, signal};

use super::AlreadyReported;
use crate::actors::{Launcher, Running, System};
use crate::config::worker_info::WorkerInfo;
use crate::config::{AdminToken, Flags, Root, RootLock, Settings, Watcher};
use crate::http::{self, HttpState};
use crate::log;
use crate::model::cluster::continuity::{HOW_TO_END_A_COPY_HOLD, WorkerIdentity};
use crate::model::token::TokenHash;
use crate::service::Service;
use crate::store::access::key_check::{self, KeyChecks};
use crate::store::access::seal::Sealer;
use crate::store::access::tokens;
use crate::store::cluster::continuity;
use crate::store::db::private::PrivateServer;
use crate::store::db::{durability, migrate};
use crate::store::{Conn, Database, Pool};

const USUAL_DESCRIPTORS: u64 = 1024;
/// Linux's default ceiling. The hard limit may claim to be infinite.
const MAX_DESCRIPTORS: u64 = 1 << 20;
const LISTEN_BACKLOG: u32 = 1024;

pub async fn run(root: &Root, flags: Flags) -> anyhow::Result<()> {
    // Invalid settings are reported in the log, so the log starts first, with whatever level could be read.
    let (settings, problems) = Settings::load_with_problems(root, &flags);
    log::start(settings.log_level);
    let start = async { Worker::start_with(root, flags, problems.or(settings)?).await };
    let mut hangup = signal(SignalKind::hangup())?;
    let mut stop = Box::pin(stop_signal()?);
    let worker = tokio::select! {
        started = start => match started {
            Ok(worker) => worker,
            Err(error) => {
                tracing::error!(code = "worker.unavailable", reason = format!("{error:#}"));
                return Err(AlreadyReported.into());
            }
        },
        () = &mut stop => return Ok(()),
    };
    loop {
        tokio::select! {
            _ = hangup.recv() => worker.actors.reload(),
            () = &mut stop => break,
        }
    }
    worker.stop().await;
    Ok(())
}

/// Catches SIGTERM and SIGINT from this call on.
pub fn stop_signal() -> anyhow::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// A running worker. The order of the fields matters, since they are dropped in that order.
pub struct Worker {
    pub listen: SocketAddr,
    api: ServerHandle,
    metrics: ServerHandle,
    actors: Running,
    private: Option<PrivateServer>,
    root: Root,
    lock: Option<RootLock>,
}

impl Worker {
    pub async fn start(root: &Root, flags: Flags) -> anyhow::Result<Self> {
        let settings = Settings::load(root, &flags)?;
        Self::start_with(root, flags, settings).await
    }

    async fn start_with(root: &Root, flags: Flags, settings: Settings) -> anyhow::Result<Self> {
        let descriptors = raise_descriptor_limit();
        let lock = lock_root(root, &settings)?;
        WorkerInfo::withdraw(root);
        let read_variables = !flags.ignore_variables;
        let admin_token = root.admin_token(read_variables)?;
        let key = root.secret_keys(read_variables)?;
        let mut watcher = Watcher::new(root.clone(), flags);
        let configuration = watcher.read().into_configuration()?;
        let api = bind(settings.listen, "--listen")?;
        let metrics = bind(settings.metrics_listen, "--metrics-listen")?;
        let listen = api.local_addr()?;
        let metrics_listen = metrics.local_addr()?;

        let (database, private) = match &settings.database_url {
            Some(url) => (Database::new(url, settings.database_password.as_ref())?, None),
            None => {
                root.allow_private_database()?;
                let private = PrivateServer::start(root.path(), settings.postgres_bin.as_deref())?;
                (Database::private(&private.url)?, Some(private))
            }
        };
        let mut conn = Pool::single(&database).await?;
        migrate::run(&mut conn, &[]).await.context("cannot migrate")?;
        for reason in durability::warnings(&mut conn).await? {
            tracing::warn!(code = "worker.not_durable", reason);
        }
        let mut identity = WorkerIdentity {
            known_installations: root.known_installations()?,
            admin_token: admin_token.as_ref().map(AdminToken::hash),
        };
        let sealer = prepare_secret_key(root, &mut conn, key, private.is_some(), &identity).await?;
        // The token of a variable is never stored, so that it ends when the variable is changed.
        let mut variable_token = None;
        let mut file_token = None;
        if matches!(admin_token, Some(AdminToken::Variable(_))) {
            variable_token = identity.admin_token;
        } else {
            file_token = Some(register_admin_token(root, &mut conn, identity.admin_token).await?);
            identity.admin_token = file_token;
        }
        let checkpoint = continuity::own_checkpoint(&mut conn, root.checkpoints()?).await?;
        drop(conn);
        if private.is_none() {
            root.remember_external_database()?;
        }

        watcher.worker_info.listen = Some(listen);
        watcher.worker_info.private_database_url = private.as_ref().map(|private| private.url.expose().to_owned());
        // A private database outlives a reboot, which changes the lock's identity. Only this root uses it, so a
        // constant will do.
        let root_identity =
            if private.is_some() { Some("private".into()) } else { lock.as_ref().and_then(RootLock::identity) };
        let network = configuration.network.clone();
        let checkpoint = checkpoint.map(|checkpoint| root.reopen_checkpoint(checkpoint));
        let system = System::new(settings, network, &database, sealer, identity, checkpoint)?;
        let launcher = Launcher {
            system: system.clone(),
            watcher,
            configuration,
            root: root.clone(),
            root_identity,
            admin_token: file_token,
            file_descriptors: descriptors,
        };
        let actors = launcher.start()?;
        actors.ready().await?;

        let state = HttpState::new(Service::new(system.clone(), variable_token));
        let api = spawn(http::serve(state.clone(), api, descriptors)?);
        let metrics = spawn(http::serve_metrics(state, metrics)?);
        tracing::info!(
            code = "worker.started",
            worker = %system.worker,
            version = env!("CARGO_PKG_VERSION"),
            %listen,
            metricsListen = %metrics_listen,
            root = %root.path().display(),
            database = if private.is_some() { "private" } else { "external" }
        );
        Ok(Self { listen, api, metrics, actors, private, root: root.clone(), lock })
    }

    pub async fn stop(self) {
        tokio::join!(self.api.stop(true), self.actors.stop());
        self.actors.end().await;
        self.metrics.stop(false).await;
        WorkerInfo::withdraw(&self.root);
        drop(self.private);
        drop(self.lock);
        tracing::info!(code = "worker.stopped");
    }
}

/// Takes the root's lock. With an external database the root may be read-only, and there is no lock then.
fn lock_root(root: &Root, settings: &Settings) -> anyhow::Result<Option<RootLock>> {
    let tried = match settings.database_url {
        Some(_) => Root::unless_read_only(root.try_lock())?,
        None => Some(root.try_lock()?),
    };
    match tried {
        Some(Some(lock)) => Ok(Some(lock)),
        Some(None) => bail!("another worker runs on {}; each needs its own --root", root.path().display()),
        None => Ok(None),
    }
}

fn spawn(server: Server) -> ServerHandle {
    let handle = server.handle();
    actix_rt::spawn(server);
    handle
}

/// Each subscription that is sending holds a socket, and the usual soft limit is low.
fn raise_descriptor_limit() -> usize {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap_or((USUAL_DESCRIPTORS, USUAL_DESCRIPTORS));
    let wanted = hard.min(MAX_DESCRIPTORS);
    match setrlimit(Resource::RLIMIT_NOFILE, wanted, hard) {
        Ok(()) => wanted as usize,
        Err(_) => soft as usize,
    }
}

fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(LISTEN_BACKLOG)?.into_std()
    };
    listen().with_context(|| format!("cannot listen on {address} ({flag})"))
}

/// Returns the secret key after checking it against the database. A key is generated only for a private database: with
/// an external one, the key file could be lost with a container while the encrypted data lives on.
async fn prepare_secret_key(
    root: &Root,
    conn: &mut Conn,
    key: Option<Sealer>,
    private: bool,
    identity: &WorkerIdentity,
) -> anyhow::Result<Option<Sealer>> {
    let key = match key {
        None if private && !KeyChecks::read(conn).await?.has_key() => Some(root.make_secret_key()?),
        key => key,
    };
    if let Some(key) = &key {
        conn.transaction(async |conn| key_check::record_if_absent(conn, key).await).await?;
    }
    match key_check::verify(conn, key.as_ref()).await? {
        None => Ok(key),
        Some(problem) if continuity::diagnose(conn, identity).await?.copy_hold => {
            bail!("{problem}. {HOW_TO_END_A_COPY_HOLD}")
        }
        Some(problem) => Err(problem.into()),
    }
}

/// Registers the token of `admin.token` in the database. If there is none, or it has been revoked there, makes a new one.
async fn register_admin_token(root: &Root, conn: &mut Conn, in_file: Option<TokenHash>) -> anyhow::Result<TokenHash> {
    let make_token = || anyhow::Ok(TokenHash::of(root.make_admin_token()?.expose()));
    let mut hash = match in_file {
        Some(hash) => hash,
        None => make_token()?,
    };
    while !conn.transaction(async |conn| tokens::register_admin_file(conn, hash).await).await? {
        hash = make_token()?;
    }
    Ok(hash)
}
