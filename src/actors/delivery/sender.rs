//! Makes a subscription's attempts, and keeps its connections and its token between them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout_at;

use super::assignment::Assignment;
use super::shares::RequestSlot;
use crate::actors::messages::MetricsMessage;
use crate::actors::trouble::Trouble;
use crate::clock;
use crate::model::attempt::{Attempt, ErrorCode, Failure, Trigger};
use crate::model::event::Event;
use crate::model::schedule::Flight;
use crate::model::shares::{Claim, Room};
use crate::model::subscription::Subscription;
use crate::outbound::key_files::Keyring;
use crate::outbound::{Channel, Client, Fault, PIECE_BYTES};

/// An idle connection is closed after this, so that idle subscriptions hold no sockets.
const KEEP_CONNECTION: Duration = Duration::from_secs(15);

pub struct Sender {
    assignment: Rc<Assignment>,
    channel: RefCell<Option<Rc<Channel>>>,
    /// The last is used first, so that those that are not needed grow old.
    idle: RefCell<VecDeque<Idle>>,
    /// Of a file's subscription: what its files held at the last request or look.
    files: RefCell<Option<Keyring>>,
}

/// A client with one connection.
struct Idle {
    client: Box<Client>,
    since: Instant,
    _socket: Claim,
}

pub struct Request {
    pub to: Arc<Subscription>,
    pub first: Event,
    pub rest: Vec<Event>,
    pub slot: RequestSlot,
}

impl Sender {
    pub fn new(assignment: &Rc<Assignment>) -> Rc<Self> {
        let (channel, idle, files) = Default::default();
        Rc::new(Self { assignment: assignment.clone(), channel, idle, files })
    }

    /// Returns whether the subscription's files differ from those last used or seen.
    pub async fn follow_files(&self, to: &Subscription) -> bool {
        let current = self.assignment.context.key_files.read(&to.endpoint).await;
        self.files.replace(Some(current.clone())).is_some_and(|earlier| earlier != current)
    }

    pub fn keeps_anything(&self) -> bool {
        self.channel.borrow().is_some()
    }

    /// Closes the connections that have been idle too long, and returns when the next one will have been.
    pub fn close_idle(&self, now: Instant) -> Option<Instant> {
        let mut idle = self.idle.borrow_mut();
        while idle.pop_front_if(|idle| idle.since + KEEP_CONNECTION <= now).is_some() {}
        if idle.is_empty() {
            self.channel.borrow_mut().take_if(|channel| Rc::strong_count(channel) == 1 && !channel.is_worth_keeping());
        }
        idle.front().map(|idle| idle.since + KEEP_CONNECTION)
    }

    /// One attempt. The error is our own trouble, and is no attempt.
    pub fn send(
        self: Rc<Self>,
        flight: &Flight,
        Request { to, first, rest, slot }: Request,
    ) -> impl Future<Output = Result<Attempt, Trouble>> + use<> {
        let (sequence, action, format) = (first.sequence, first.content.action.clone(), Some(to.rules.format));
        let last_sequence = to.rules.batch.map(|_| rest.last().unwrap_or(&first).sequence);
        let (at, began, trigger) = (clock::now(), Instant::now(), flight.trigger);
        let deadline = self.assignment.context.lease.begin_request(to.rules.timeout.0);
        // Large data is not copied into the body.
        let body = self.assignment.share.memory.claim(flight.bytes.min(flight.sequences.len() * PIECE_BYTES));
        async move {
            let (context, _held) = (&self.assignment.context, (slot, body));
            let request = async {
                let keyring = self.keyring(&to, deadline).await?;
                let channel = self.channel_for(&to, &keyring)?;
                let rendered = channel.render(&first, &rest, &keyring.secrets(&to, at)?)?;
                drop(rest);
                let kept = self.idle.borrow_mut().pop_back();
                let mut client = kept.map_or_else(|| channel.new_client().map(Box::new), |idle| Ok(idle.client))?;
                let outcome = channel.deliver(&mut client, rendered, deadline).await;
                self.keep(client);
                outcome
            };
            let outcome =
                match context.lease.while_held(deadline, std::pin::pin!(request)).await.ok_or(Trouble::LeaseRanOut)? {
                    Ok(outcome) => outcome,
                    Err(Fault::Failed(failure)) => failure.into(),
                    // Someone waits to hear how a test went, and it uses up no retry.
                    Err(fault @ Fault::Proxy(_)) if trigger == Trigger::Test => {
                        Failure::new(ErrorCode::Network, fault.to_string()).into()
                    }
                    Err(fault @ Fault::Proxy(_)) => return Err(Trouble::Proxy(fault.to_string())),
                    Err(Fault::Internal(reason)) => return Err(Trouble::Internal(reason)),
                };
            let (duration, trigger) = (began.elapsed(), Some(trigger));
            let attempt = Attempt { sequence, last_sequence, action, at, duration, outcome, trigger, format };
            context.system.metrics.tell(MetricsMessage::Attempted { succeeded: attempt.succeeded(), duration });
            Ok(attempt)
        }
    }

    async fn keyring(&self, to: &Subscription, deadline: tokio::time::Instant) -> Result<Keyring, Fault> {
        if !to.endpoint.reads_files() {
            return Ok(Keyring::default());
        }
        let late = |_| {
            // Whatever they hold when they can be read is a change.
            self.files.replace(Some(Keyring::default()));
            Fault::Failed(Failure::new(ErrorCode::Secret, "its files could not be read before the timeout"))
        };
        Box::pin(timeout_at(deadline, self.follow_files(to))).await.map_err(late)?;
        Ok(self.files.borrow().clone().unwrap_or_default())
    }

    fn keep(&self, client: Box<Client>) {
        let sockets = &self.assignment.share.idle_sockets;
        if sockets.room() > Room::None && self.channel.borrow().as_ref().is_some_and(|channel| channel.owns(&client)) {
            self.idle.borrow_mut().push_back(Idle { client, since: Instant::now(), _socket: sockets.claim(1) });
        }
    }

    /// The connections that an earlier URL, certificate or allow-list let through are closed.
    fn channel_for(&self, to: &Arc<Subscription>, keyring: &Keyring) -> Result<Rc<Channel>, Fault> {
        let (context, access, mut current) = (&self.assignment.context, &to.endpoint.access, self.channel.borrow_mut());
        let (network, read) = (context.system.network(), || keyring.material(access));
        let of_files = access.files().next().map(|_| read()).transpose()?;
        if let Some(channel) = current.as_ref().filter(|it| it.was_made_for(to, &network, of_files.as_ref())) {
            return Ok(channel.clone());
        }
        self.idle.borrow_mut().clear();
        let channel = Channel::new(to.clone(), network, context.resolver.clone(), of_files.map_or_else(read, Ok)?)?;
        Ok(current.insert(Rc::new(channel)).clone())
    }
}
