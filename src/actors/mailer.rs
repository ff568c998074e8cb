//! The MailerActor sends mail about failing subscriptions. Every worker that has a mail server does so for all
//! subscriptions. A worker first claims the recipient's mailbox in the database, so no two workers send the same mail.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message};
use tokio::time::sleep;

use super::address::start_work;
use super::crash;
use super::error::WorkerError;
use super::health::{Problem, ProblemMark};
use super::housekeeper::HEARTBEAT_POLL;
use super::kind::ActorKind;
use super::system::System;
use crate::clock;
use crate::model::notice::News;
use crate::model::token::TokenHash;
use crate::outbound::Network;
use crate::outbound::mail::{MailError, MailSettings, Notification, NotificationItem, Smtp};
use crate::store::delivery::status;
use crate::store::feed::repositories;
use crate::store::notify::mail::{self, MailboxClaim, ServerFinding, Settlement};
use crate::store::{self};

const SECOND: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// How long a mailbox stays claimed: enough to send a mail and then record that it was sent.
const CLAIM_DURATION: Duration = Smtp::SEND_TIMEOUT.saturating_mul(2);
/// A mail gives details of this many subscriptions, and only counts the rest.
const MAX_ITEMS: usize = 20;
/// A scan for news reads every failing subscription, so the pause after it is this many times as long as the scan took.
const SCAN_PAUSE_FACTOR: u32 = 20;

pub struct MailerActor {
    context: Rc<MailContext>,
    next_scan: Instant,
    /// The number of consecutive failures to use the mail server.
    failures: u32,
    mark: Option<ProblemMark>,
    /// Set while the server takes our login but no mail. The database keeps that, since any worker may send the next.
    refusal_mark: Option<ProblemMark>,
}

/// The state that the actor shares with the future that runs a turn.
struct MailContext {
    system: Arc<System>,
    settings: MailSettings,
    /// The SMTP client, and the network settings whose CA certificates it was built with.
    server: RefCell<Option<(Arc<Network>, Rc<Smtp>)>>,
}

/// Starts a turn, which either scans for news or sends at most one mail.
#[derive(Message)]
#[rtype("()")]
pub struct Due;

#[derive(Message)]
#[rtype("()")]
enum TurnEnded {
    Scanned {
        time: Duration,
        server_fault: Option<String>,
    },
    NothingDue,
    /// The server accepted or rejected a mail.
    Answered,
    ServerUnavailable(String),
    Failed(WorkerError),
}

impl MailerActor {
    pub fn new(system: &Arc<System>, settings: &MailSettings) -> Self {
        let context = MailContext { system: system.clone(), settings: settings.clone(), server: None.into() };
        Self { context: Rc::new(context), next_scan: Instant::now(), failures: 0, mark: None, refusal_mark: None }
    }
}

impl Actor for MailerActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        ctx.notify(Due);
    }
}

impl Handler<Due> for MailerActor {
    type Result = ();

    fn handle(&mut self, _: Due, ctx: &mut Context<Self>) {
        crash::point(ActorKind::Mailer);
        let context = self.context.clone();
        let must_scan = self.next_scan <= Instant::now();
        // A claim is valid only while this worker's row exists, which needs a heartbeat.
        if !context.system.health.has_heartbeat() {
            ctx.notify_later(Due, HEARTBEAT_POLL);
            return;
        }
        start_work(self, ctx, async move {
            let ended = if must_scan { context.scan_for_news().await } else { context.send_one().await };
            ended.unwrap_or_else(|error| TurnEnded::Failed(error.into()))
        });
    }
}

impl Handler<TurnEnded> for MailerActor {
    type Result = ();

    fn handle(&mut self, ended: TurnEnded, ctx: &mut Context<Self>) {
        if matches!(ended, TurnEnded::NothingDue | TurnEnded::Answered) {
            self.failures = 0;
            self.mark = None;
        }
        let pause = match ended {
            TurnEnded::Scanned { time, server_fault } => {
                self.context.system.health.mark_if(&mut self.refusal_mark, Problem::Mail, server_fault);
                self.next_scan = Instant::now() + (time * SCAN_PAUSE_FACTOR).clamp(SECOND, MAX_PAUSE);
                Duration::ZERO
            }
            TurnEnded::NothingDue => SECOND,
            TurnEnded::Answered => Duration::ZERO,
            TurnEnded::ServerUnavailable(reason) => {
                self.context.system.health.mark(&mut self.mark, Problem::Mail, Instant::now(), &reason);
                self.failures += 1;
                tracing::warn!(code = "mail.failed", attempts = self.failures, reason);
                (SECOND / 2 * (1 << self.failures.min(6))).min(MAX_PAUSE)
            }
            TurnEnded::Failed(error) => {
                error.log(ActorKind::Mailer.as_str());
                SECOND
            }
        };
        ctx.notify_later(Due, pause);
    }
}

impl MailContext {
    async fn scan_for_news(&self) -> store::Result<TurnEnded> {
        let system = &self.system;
        let began = Instant::now();
        let mut conn = system.pools.shared.get().await?;
        mail::note_news(&mut conn, clock::now() - system.settings.alert_after).await?;
        let server_fault = mail::server_fault(&mut conn).await?;
        Ok(TurnEnded::Scanned { time: began.elapsed(), server_fault })
    }

    async fn send_one(&self) -> store::Result<TurnEnded> {
        let system = &self.system;
        let pool = &self.system.pools.shared;
        let _in_flight = system.mail_in_flight.lock().await;
        let mut conn = pool.get().await?;
        let Some(claim) = mail::claim(&mut conn, system.worker, CLAIM_DURATION).await? else {
            return Ok(TurnEnded::NothingDue);
        };
        let items = self.items(&mut conn, &claim).await?;
        drop(conn);
        let to = claim.address.as_str();
        let subscriptions = claim.reports.len();
        let earlier = claim.allowance;
        let sent = if items.is_empty() { None } else { Some(self.send(&claim, &items).await) };
        let mut settlement = Settlement { allowance: earlier, is_reported: false, finding: ServerFinding::Nothing };
        // Only the first refusal counts. Once another mail has been accepted, the later ones are this mail's alone.
        if let Some(Err(MailError::Message(reason))) = &sent
            && earlier.refusals == 0
        {
            settlement.finding = ServerFinding::Fault(reason.clone());
        }
        let ended = match sent {
            // None of the subscriptions exists any more.
            None => TurnEnded::NothingDue,
            Some(Ok(())) => {
                let subscription = items.first().filter(|_| subscriptions == 1).map(|only| only.id.as_str());
                tracing::info!(code = "mail.sent", to, subscriptions, subscription);
                let allowance = earlier.after_mail(claim.topic);
                settlement = Settlement { allowance, is_reported: true, finding: ServerFinding::AcceptsMail };
                TurnEnded::Answered
            }
            Some(Err(MailError::Server(reason))) => TurnEnded::ServerUnavailable(reason),
            Some(Err(MailError::Recipient(reason) | MailError::Message(reason))) => {
                let again = earlier.after_refusal();
                tracing::warn!(code = "mail.refused", to, reason, givenUp = again.is_none());
                settlement.allowance = again.unwrap_or(earlier.after_mail(claim.topic));
                settlement.is_reported = again.is_none();
                TurnEnded::Answered
            }
        };
        // This is retried until it succeeds, because a mail that is not recorded as sent would be sent again.
        while let Err(error) = async { mail::release(&mut pool.get().await?, &claim, &settlement).await }.await {
            WorkerError::from(error).log(ActorKind::Mailer.as_str());
            sleep(SECOND).await;
        }
        Ok(ended)
    }

    /// Loads the current details of the claimed subscriptions, however long ago their news was recorded.
    async fn items(&self, conn: &mut store::Conn, claim: &MailboxClaim) -> store::Result<Vec<NotificationItem>> {
        let mut items = Vec::new();
        for report in claim.reports.iter().take(MAX_ITEMS) {
            let Some(status) = status::load_in_order(conn, &[report.subscription]).await?.pop() else { continue };
            let endpoint = self.system.endpoint(status.key, (&status.id, &status.repository), &status.definition);
            let waiting = store::delivery::waiting::of_subscription(conn, &status).await?;
            items.push(NotificationItem {
                news: report.news,
                origin: endpoint.map(|endpoint| endpoint.url.origin().to_owned()),
                failure: status.progress.failure.filter(|_| report.news != News::Recovered).or(report.failure()),
                since: report.since,
                waiting,
                parked: status.parked,
                has_retry_limit: status.definition.rules.policy.retry.limit.is_some(),
                return_url: repositories::settings(conn, &status.repository).await?.return_url,
                name: status.definition.rules.name,
                id: status.id,
                repository: status.repository,
            });
        }
        Ok(items)
    }

    async fn send(&self, claim: &MailboxClaim, items: &[NotificationItem]) -> Result<(), MailError> {
        let portal = &self.system.settings.portal;
        let product = portal.name.as_deref();
        let public_url = portal.public_url.as_ref();
        let recovered = claim.reports.iter().filter(|report| report.news == News::Recovered).count();
        let notification =
            Notification { topic: claim.topic, items, total: claim.reports.len(), recovered, product, public_url };
        // A mail that is sent again has the same id, so that its recipient's server can drop it.
        let content = Vec::from_iter(claim.reports.iter().map(|report| (report.subscription, report.noted_at)));
        let id = hex::encode(&TokenHash::of(&format!("{} {} {content:?}", claim.address, claim.topic)).0[..16]);
        let server = self.server().await?;
        server.send(notification.message(&self.settings.sender, &claim.address, &id)?).await
    }

    async fn server(&self) -> Result<Rc<Smtp>, MailError> {
        let network = self.system.network();
        if let Some((_, server)) = self.server.borrow().as_ref().filter(|(made_for, _)| Arc::ptr_eq(made_for, &network))
        {
            return Ok(server.clone());
        }
        let settings = self.settings.clone();
        let trusted = network.clone();
        let made = tokio::task::spawn_blocking(move || Smtp::new(&settings, &trusted)).await;
        let server = Rc::new(made.map_err(|error| MailError::Server(error.to_string()))??);
        self.server.replace(Some((network, server.clone())));
        Ok(server)
    }
}
