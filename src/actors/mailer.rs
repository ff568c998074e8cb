//! Mails word of subscriptions in trouble. Every worker that has a mail server does, for all subscriptions: a
//! mailbox is claimed in the database, so no two write the same mail.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, AsyncContext, Context, Handler, Message};
use tokio::time::sleep;

use super::address::start_work;
use super::crash;
use super::health::{Mark, Problem};
use super::kind::ActorKind;
use super::system::System;
use super::trouble::Trouble;
use crate::clock;
use crate::model::notice::News;
use crate::model::token::TokenHash;
use crate::outbound::Network;
use crate::outbound::mail::{Item, Letter, MailError, MailSettings, Smtp};
use crate::store::mail::{self, Claim};
use crate::store::{self, repositories, status};

const SECOND: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// For sending a mail, and then for storing that.
const CLAIM: Duration = Smtp::PATIENCE.saturating_mul(2);
/// A mail has the details of so many subscriptions, and counts the rest.
const MOST_ITEMS: usize = 20;
/// Looking for news reads every subscription in trouble, so it gets at most this part of the time.
const LOOKING_SHARE: u32 = 20;

pub struct MailerActor {
    post: Rc<Post>,
    next_look: Instant,
    /// In a row, of the mail server.
    failures: u32,
    mark: Option<Mark>,
}

/// What a turn needs.
struct Post {
    system: Arc<System>,
    settings: MailSettings,
    /// With the authorities that it was made for.
    server: RefCell<Option<(Arc<Network>, Rc<Smtp>)>>,
}

/// It is time for a turn, which sends at most one mail.
#[derive(Message)]
#[rtype("()")]
pub struct Due;

#[derive(Message)]
#[rtype("()")]
enum TurnEnded {
    LookedForNews(Duration),
    NothingDue,
    /// The server has taken or refused a mail.
    Answered,
    ServerAway(String),
    Failed(Trouble),
}

impl MailerActor {
    pub fn new(system: &Arc<System>, settings: &MailSettings) -> Self {
        let post = Post { system: system.clone(), settings: settings.clone(), server: None.into() };
        Self { post: Rc::new(post), next_look: Instant::now(), failures: 0, mark: None }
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
        let (post, must_look) = (self.post.clone(), self.next_look <= Instant::now());
        // A claim holds only while the worker's own row does.
        if !post.system.health.has_heartbeat() {
            ctx.notify_later(Due, SECOND / 20);
            return;
        }
        start_work(self, ctx, async move {
            let ended = if must_look { post.look_for_news().await } else { post.send_one().await };
            ended.unwrap_or_else(|error| TurnEnded::Failed(error.into()))
        });
    }
}

impl Handler<TurnEnded> for MailerActor {
    type Result = ();

    fn handle(&mut self, ended: TurnEnded, ctx: &mut Context<Self>) {
        if matches!(ended, TurnEnded::NothingDue | TurnEnded::Answered) {
            (self.failures, self.mark) = (0, None);
        }
        let pause = match ended {
            TurnEnded::LookedForNews(time) => {
                self.next_look = Instant::now() + (time * LOOKING_SHARE).clamp(SECOND, LONGEST_PAUSE);
                Duration::ZERO
            }
            TurnEnded::NothingDue => SECOND,
            TurnEnded::Answered => Duration::ZERO,
            TurnEnded::ServerAway(reason) => {
                self.post.system.health.mark(&mut self.mark, Problem::Mail, Instant::now(), &reason);
                self.failures += 1;
                tracing::warn!(code = "mail.failed", attempts = self.failures, reason);
                (SECOND / 2 * (1 << self.failures.min(6))).min(LONGEST_PAUSE)
            }
            TurnEnded::Failed(trouble) => {
                trouble.log(ActorKind::Mailer.as_str());
                SECOND
            }
        };
        ctx.notify_later(Due, pause);
    }
}

impl Post {
    async fn look_for_news(&self) -> store::Result<TurnEnded> {
        let (system, began) = (&self.system, Instant::now());
        mail::note_news(&mut system.pools.shared.get().await?, clock::now() - system.settings.alert_after).await?;
        Ok(TurnEnded::LookedForNews(began.elapsed()))
    }

    async fn send_one(&self) -> store::Result<TurnEnded> {
        let (system, pool) = (&self.system, &self.system.pools.shared);
        let _in_flight = system.mail_in_flight.lock().await;
        let mut conn = pool.get().await?;
        let Some(claim) = mail::claim(&mut conn, system.worker, CLAIM).await? else { return Ok(TurnEnded::NothingDue) };
        let items = self.items(&mut conn, &claim).await?;
        drop(conn);
        let (to, subscriptions, earlier) = (claim.address.as_str(), claim.reports.len(), claim.allowance);
        let (allowance, is_told, ended) = match self.send(&claim, &items).await {
            None => (earlier, false, TurnEnded::NothingDue),
            Some(Ok(())) => {
                let subscription = items.first().filter(|_| subscriptions == 1).map(|only| only.id.as_str());
                tracing::info!(code = "mail.sent", to, subscriptions, subscription);
                (earlier.after_mail(claim.topic), true, TurnEnded::Answered)
            }
            Some(Err(MailError::Server(reason))) => (earlier, false, TurnEnded::ServerAway(reason)),
            Some(Err(MailError::Refused(reason))) => {
                let again = earlier.after_refusal();
                tracing::warn!(code = "mail.refused", to, reason, givenUp = again.is_none());
                (again.unwrap_or(earlier.after_mail(claim.topic)), again.is_none(), TurnEnded::Answered)
            }
        };
        // A mail that is sent and not stored as sent would go again.
        while let Err(error) = async { mail::release(&mut pool.get().await?, &claim, allowance, is_told).await }.await {
            Trouble::from(error).log(ActorKind::Mailer.as_str());
            sleep(SECOND).await;
        }
        Ok(ended)
    }

    /// The details are those of this moment, however long the news has waited.
    async fn items(&self, conn: &mut store::Conn, claim: &Claim) -> store::Result<Vec<Item>> {
        let mut items = Vec::new();
        for report in claim.reports.iter().take(MOST_ITEMS) {
            let Some(status) = status::load_in_order(conn, &[report.subscription]).await?.pop() else { continue };
            let endpoint = self.system.endpoint(status.key, (&status.id, &status.repository), &status.definition);
            items.push(Item {
                news: report.news,
                origin: endpoint.map(|endpoint| endpoint.url.origin().to_owned()),
                failure: status.progress.failure.filter(|_| report.news != News::Recovered).or(report.failure()),
                since: report.since,
                backlog: status.backlog,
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

    /// Returns `None` if there is nothing to tell any more.
    async fn send(&self, claim: &Claim, items: &[Item]) -> Option<Result<(), MailError>> {
        let portal = &self.system.settings.portal;
        let (product, public_url) = (portal.name.as_deref(), portal.public_url.as_ref());
        let recovered = claim.reports.iter().filter(|report| report.news == News::Recovered).count();
        let letter = Letter { topic: claim.topic, items, total: claim.reports.len(), recovered, product, public_url };
        let content = Vec::from_iter(claim.reports.iter().map(|report| (report.subscription, report.noted_at)));
        let id = hex::encode(&TokenHash::of(&format!("{} {} {content:?}", claim.address, claim.topic)).0[..16]);
        items.first()?;
        Some(
            async { self.server().await?.send(letter.message(&self.settings.sender, &claim.address, &id)?).await }
                .await,
        )
    }

    async fn server(&self) -> Result<Rc<Smtp>, MailError> {
        let network = self.system.network();
        if let Some((_, server)) = self.server.borrow().as_ref().filter(|(made_for, _)| Arc::ptr_eq(made_for, &network))
        {
            return Ok(server.clone());
        }
        let (settings, trusted) = (self.settings.clone(), network.clone());
        let made = tokio::task::spawn_blocking(move || Smtp::new(&settings, &trusted)).await;
        let server = Rc::new(made.map_err(|error| MailError::Server(error.to_string()))??);
        self.server.replace(Some((network, server.clone())));
        Ok(server)
    }
}
