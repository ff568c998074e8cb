//! Makes a subscription's attempts, and keeps its connections and its token between them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout_at;

use super::owned_subscription::OwnedSubscription;
use super::shares::RequestSlot;
use crate::actors::error::WorkerError;
use crate::actors::messages::MetricsMessage;
use crate::clock;
use crate::model::attempt::{Attempt, Failure, Trigger};
use crate::model::event::Event;
use crate::model::failure::{CredentialFailure, FailureKind};
use crate::model::shares::{Claim, Headroom};
use crate::model::subscription::Subscription;
use crate::outbound::key_files::FileContents;
use crate::outbound::{CHUNK_BYTES, EndpointSession, HttpClient, SendError};
use crate::schedule::{InFlight, RequestId};

/// An idle connection is closed after this, so that idle subscriptions hold no sockets.
const IDLE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Sender {
    owned: Rc<OwnedSubscription>,
    session: RefCell<Option<Rc<EndpointSession>>>,
    /// The idle connections, oldest first. The newest is reused first, so that surplus ones time out.
    idle: RefCell<VecDeque<IdleConnection>>,
    /// What the subscription's secret and certificate files held when they were last read, if it has any.
    files: RefCell<Option<FileContents>>,
    /// Tells the attempts in flight which of them the schedule has cancelled.
    cancelled: watch::Sender<Vec<RequestId>>,
}

/// An idle keep-alive connection.
struct IdleConnection {
    client: Box<HttpClient>,
    since: Instant,
    _socket: Claim,
}

pub struct AttemptRequest {
    pub subscription: Arc<Subscription>,
    pub first: Event,
    pub rest: Vec<Event>,
    pub slot: RequestSlot,
}

impl Sender {
    pub fn new(owned: &Rc<OwnedSubscription>) -> Rc<Self> {
        Rc::new(Self {
            owned: owned.clone(),
            session: RefCell::default(),
            idle: RefCell::default(),
            files: RefCell::default(),
            cancelled: watch::Sender::default(),
        })
    }

    /// Ends these attempts, at whatever step they are. They send no further byte.
    pub fn cancel(&self, requests: Vec<RequestId>) {
        self.cancelled.send_replace(requests);
    }

    /// Reads the subscription's files, and returns whether they have changed since the last read.
    pub async fn reload_files(&self, subscription: &Subscription) -> bool {
        let current = self.owned.context.key_files.read(&subscription.endpoint).await;
        let has_changed = self.files.borrow().as_ref().is_some_and(|earlier| *earlier != current);
        self.files.replace(Some(current));
        has_changed
    }

    pub fn has_session(&self) -> bool {
        self.session.borrow().is_some()
    }

    /// Closes the connections that have been idle too long, and returns when the next one expires.
    pub fn close_idle(&self, now: Instant) -> Option<Instant> {
        let mut idle = self.idle.borrow_mut();
        while idle.pop_front_if(|idle| idle.since + IDLE_TIMEOUT <= now).is_some() {}
        let mut session = self.session.borrow_mut();
        if idle.is_empty() && session.as_ref().is_some_and(|it| Rc::strong_count(it) == 1 && !it.is_worth_keeping()) {
            *session = None;
        }
        idle.front().map(|idle| idle.since + IDLE_TIMEOUT)
    }

    /// Makes one attempt. An error means that the worker itself failed, which does not count as an attempt.
    pub fn send(
        self: Rc<Self>,
        flight: &InFlight,
        AttemptRequest { subscription, first, rest, slot }: AttemptRequest,
    ) -> impl Future<Output = Result<Attempt, WorkerError>> + use<> {
        let sequence = first.sequence;
        let action = first.content.action.clone();
        let format = Some(subscription.rules.format);
        let last_sequence = subscription.rules.batch.map(|_| rest.last().unwrap_or(&first).sequence);
        let at = clock::now();
        let began = Instant::now();
        let trigger = flight.trigger;
        let deadline = self.owned.context.lease.begin_request(subscription.rules.timeout.0);
        // Large event data is shared with the body instead of copied, so each event adds at most about one chunk.
        let body = self.owned.share.memory.claim(flight.bytes.min(flight.sequences.len() * CHUNK_BYTES));
        let id = flight.id;
        let mut cancelled = self.cancelled.subscribe();
        async move {
            // The slot and the memory are released when the attempt ends.
            let _claims = (slot, body);
            let context = &self.owned.context;
            let request = async {
                let file_contents = self.file_contents(&subscription, deadline).await?;
                let session = self.session_for(&subscription, &file_contents)?;
                let rendered = session.render(&first, &rest, &file_contents.secrets(&subscription, at)?)?;
                drop(rest);
                let kept = self.idle.borrow_mut().pop_back();
                let mut client = kept.map_or_else(|| session.new_client().map(Box::new), |idle| Ok(idle.client))?;
                let outcome = session.deliver(&mut client, rendered, deadline).await;
                self.keep_alive(client);
                outcome
            };
            let request = async {
                tokio::select! {
                    biased;
                    _ = cancelled.wait_for(|cancelled| cancelled.contains(&id)) => {
                        Err(SendError::failed(FailureKind::CancelledByErasure))
                    }
                    outcome = request => outcome,
                }
            };
            let outcome =
                match context.lease.run_while_valid(std::pin::pin!(request)).await.ok_or(WorkerError::LeaseRanOut)? {
                    Ok(outcome) => outcome,
                    Err(SendError::Failed(failure)) => failure.into(),
                    // A test delivery reports a proxy error as its outcome, since a user is waiting for it and it uses
                    // up no retry.
                    Err(SendError::Proxy(fault)) if trigger == Trigger::Test => {
                        Failure::of(FailureKind::ProxyUnusable(fault)).into()
                    }
                    Err(error @ SendError::Proxy(_)) => return Err(WorkerError::Proxy(error.to_string())),
                    Err(SendError::Internal(reason)) => return Err(WorkerError::Internal(reason)),
                };
            let duration = began.elapsed();
            let trigger = Some(trigger);
            let attempt = Attempt { sequence, last_sequence, action, at, duration, outcome, trigger, format };
            context.system.metrics.tell(MetricsMessage::Attempted {
                failure: attempt.outcome.failure.as_ref().map(|failure| failure.code),
                duration,
            });
            Ok(attempt)
        }
    }

    async fn file_contents(
        &self,
        subscription: &Subscription,
        deadline: tokio::time::Instant,
    ) -> Result<FileContents, SendError> {
        if !subscription.endpoint.reads_files() {
            return Ok(FileContents::default());
        }
        let late = |_| {
            // Forget the old contents, so that the next successful read counts as a change.
            self.files.replace(Some(FileContents::default()));
            SendError::failed(CredentialFailure::ReadTimedOut)
        };
        Box::pin(timeout_at(deadline, self.reload_files(subscription))).await.map_err(late)?;
        Ok(self.files.borrow().clone().unwrap_or_default())
    }

    fn keep_alive(&self, client: Box<HttpClient>) {
        let sockets = &self.owned.share.idle_sockets;
        if sockets.headroom() > Headroom::None
            && self.session.borrow().as_ref().is_some_and(|session| session.owns(&client))
        {
            self.idle.borrow_mut().push_back(IdleConnection {
                client,
                since: Instant::now(),
                _socket: sockets.claim(1),
            });
        }
    }

    /// Returns the current session. If the subscription, its certificates or the network settings have changed, it
    /// closes the idle connections and starts a new session.
    fn session_for(
        &self,
        subscription: &Arc<Subscription>,
        file_contents: &FileContents,
    ) -> Result<Rc<EndpointSession>, SendError> {
        let context = &self.owned.context;
        let access = &subscription.endpoint.access;
        let network = context.system.network();
        let mut current = self.session.borrow_mut();
        let read = || file_contents.material(access);
        let from_files = access.files().next().map(|_| read()).transpose()?;
        if let Some(session) =
            current.as_ref().filter(|it| it.is_valid_for(subscription, &network, from_files.as_ref()))
        {
            return Ok(session.clone());
        }
        self.idle.borrow_mut().clear();
        let session = EndpointSession::new(
            subscription.clone(),
            network,
            context.resolver.clone(),
            from_files.map_or_else(read, Ok)?,
        )?;
        Ok(current.insert(Rc::new(session)).clone())
    }
}
