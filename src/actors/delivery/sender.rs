//! Makes a subscription's attempts, and keeps its connections and its token between them.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::assignment::DeliveryContext;
use crate::actors::messages::MetricsMessage;
use crate::actors::trouble::Trouble;
use crate::clock;
use crate::model::attempt::{Attempt, ErrorCode, Failure, Trigger};
use crate::model::event::Event;
use crate::model::secret::Secret;
use crate::model::subscription::Subscription;
use crate::outbound::keys::AccessMaterial;
use crate::outbound::{Channel, Client, Fault, Network};

/// An idle connection is closed after this, so that idle subscriptions hold no sockets.
const KEEP_CONNECTION: Duration = Duration::from_secs(15);

pub struct Sender {
    context: Rc<DeliveryContext>,
    network: Arc<Network>,
    channel: Option<Rc<Channel>>,
    /// Each has one connection, and the time when it fell idle. The last is used first, so that those
    /// that are not needed grow old.
    idle: VecDeque<(Box<Client>, Instant)>,
    /// Of a file's subscription: what its files held at the last request or look.
    files: Option<Box<Files>>,
}

/// `None` is a failure to read them.
#[derive(PartialEq)]
struct Files {
    secrets: Option<Vec<Secret>>,
    material: Option<AccessMaterial>,
}

pub struct Sent {
    pub attempt: Attempt,
    pub client: Option<Box<Client>>,
}

impl Sender {
    pub fn new(context: &Rc<DeliveryContext>) -> Self {
        let network = context.system.network();
        Self { context: context.clone(), network, channel: None, idle: VecDeque::new(), files: None }
    }

    /// Returns whether the allow-lists, the authorities or the proxy have changed since the last call.
    pub fn follow_network(&mut self) -> bool {
        !Arc::ptr_eq(&std::mem::replace(&mut self.network, self.context.system.network()), &self.network)
    }

    /// Returns whether the subscription's files differ from those last used or seen.
    pub fn follow_files(&mut self, to: &Subscription) -> bool {
        let keyring = &self.context.keyring;
        let current = Files {
            secrets: keyring.secrets(to, clock::now()).ok(),
            material: keyring.material(&to.endpoint.access).ok(),
        };
        self.files.replace(Box::new(current)).is_some_and(|earlier| Some(earlier) != self.files)
    }

    pub fn keep(&mut self, client: Box<Client>, now: Instant) {
        if self.channel.as_ref().is_some_and(|channel| channel.owns(&client)) {
            self.idle.push_back((client, now));
        }
    }

    /// Closes the connections that have been idle too long, and returns when the next one will have been.
    pub fn close_idle(&mut self, now: Instant) -> Option<Instant> {
        while self.idle.pop_front_if(|(_, since)| *since + KEEP_CONNECTION <= now).is_some() {}
        self.channel
            .take_if(|channel| self.idle.is_empty() && Rc::strong_count(channel) == 1 && !channel.is_worth_keeping());
        self.idle.front().map(|(_, since)| *since + KEEP_CONNECTION)
    }

    /// One attempt. The error is our own trouble, and is no attempt.
    pub fn send(
        &mut self,
        to: &Arc<Subscription>,
        trigger: Trigger,
        first: &Event,
        rest: &[Event],
    ) -> impl Future<Output = Result<Sent, Trouble>> + use<> {
        let (sequence, action, format) = (first.sequence, first.content.action.clone(), Some(to.rules.format));
        let last_sequence = to.rules.batch.map(|_| rest.last().unwrap_or(first).sequence);
        let (at, began, context, timeout) = (clock::now(), Instant::now(), self.context.clone(), to.rules.timeout.0);
        let deadline = context.lease.begin_request(timeout);
        if to.endpoint.reads_files() {
            self.follow_files(to);
        }
        let prepared = self.channel_for(to).and_then(|channel| {
            let rendered = channel.render(first, rest, &context.keyring.secrets(to, at)?)?;
            let client =
                self.idle.pop_back().map_or_else(|| channel.new_client().map(Box::new), |(client, _)| Ok(client))?;
            Ok((channel, client, rendered))
        });
        async move {
            let (result, client) = match prepared {
                Ok((channel, mut client, rendered)) => {
                    let delivery = channel.deliver(&mut client, rendered, deadline);
                    (context.lease.while_held(deadline, delivery).await.ok_or(Trouble::LeaseRanOut)?, Some(client))
                }
                Err(fault) => (Err(fault), None),
            };
            let outcome = match result {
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
            Ok(Sent { attempt, client })
        }
    }

    /// The connections that an earlier URL, certificate or allow-list let through are closed.
    fn channel_for(&mut self, to: &Arc<Subscription>) -> Result<Rc<Channel>, Fault> {
        let (network, access) = (self.context.system.network(), &to.endpoint.access);
        let read = || self.context.keyring.material(access);
        let of_files = access.files().next().map(|_| read()).transpose()?;
        if let Some(channel) = self.channel.as_ref().filter(|it| it.was_made_for(to, &network, of_files.as_ref())) {
            return Ok(channel.clone());
        }
        self.idle.clear();
        let channel =
            Channel::new(to.clone(), network, self.context.resolver.clone(), of_files.map_or_else(read, Ok)?)?;
        Ok(self.channel.insert(Rc::new(channel)).clone())
    }
}
