//! Makes a subscription's attempts, and keeps its connections between them.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::assignment::DeliveryContext;
use crate::actors::messages::MetricsMessage;
use crate::actors::trouble::Trouble;
use crate::clock;
use crate::model::attempt::{Attempt, Trigger};
use crate::model::event::Event;
use crate::model::secret::Secret;
use crate::model::subscription::Subscription;
use crate::outbound::format::Message;
use crate::outbound::{Client, Fault, Network, keys};

/// An idle connection is closed after this, so that idle subscriptions hold no sockets.
const KEEP_CONNECTION: Duration = Duration::from_secs(15);

pub struct Sender {
    context: Rc<DeliveryContext>,
    network: Arc<Network>,
    /// Each has one connection, and the time when it fell idle. The last is used first, so that those
    /// that are not needed grow old.
    idle: VecDeque<(Box<Client>, Instant)>,
    /// What the last request was signed with, or the first look found. The inner `None` is a failure to read them.
    secrets: Option<Option<Vec<Secret>>>,
}

pub struct Sent {
    pub attempt: Attempt,
    pub client: Option<Box<Client>>,
}

impl Sender {
    pub fn new(context: &Rc<DeliveryContext>) -> Self {
        Self {
            context: context.clone(),
            network: context.network.borrow().clone(),
            idle: VecDeque::new(),
            secrets: None,
        }
    }

    /// Returns whether the allow-lists or authorities have changed since the last call.
    pub fn follow_network(&mut self) -> bool {
        let current = self.context.network.borrow().clone();
        !Arc::ptr_eq(&std::mem::replace(&mut self.network, current), &self.network)
    }

    /// Returns whether the secrets differ from those last used or seen.
    pub fn follow_secrets(&mut self, to: &Subscription) -> bool {
        let current = self.context.keyring.secrets(to, clock::now()).ok();
        self.secrets.replace(current).is_some_and(|earlier| Some(earlier) != self.secrets)
    }

    pub fn keep(&mut self, client: Box<Client>, now: Instant) {
        self.idle.push_back((client, now));
    }

    /// Closes the connections that have been idle too long, and returns when the next one will have been.
    pub fn close_idle(&mut self, now: Instant) -> Option<Instant> {
        while self.idle.pop_front_if(|(_, since)| *since + KEEP_CONNECTION <= now).is_some() {}
        self.idle.front().map(|(_, since)| *since + KEEP_CONNECTION)
    }

    /// One attempt: render, sign, dial, read. The error is our own trouble, and is no attempt.
    pub fn send(
        &mut self,
        to: &Arc<Subscription>,
        trigger: Trigger,
        first: &Event,
        rest: &[Event],
        deadline: tokio::time::Instant,
    ) -> impl Future<Output = Result<Sent, Trouble>> + use<> {
        let (sequence, action) = (first.sequence, first.content.action.clone());
        let (trigger, format) = (Some(trigger), Some(to.rules.format));
        let last_sequence = to.rules.batch.map(|_| rest.last().unwrap_or(first).sequence);
        let (at, began, context) = (clock::now(), Instant::now(), self.context.clone());
        let message = Message::new(&to.repository, &to.rules, first, &Vec::from_iter(rest));
        let mut prepare = || {
            let secrets = self.secrets.insert(None).insert(self.context.keyring.secrets(to, at)?);
            let keys =
                secrets.iter().map(|secret| keys::key(secret, to.rules.format)).collect::<Result<Vec<_>, _>>()?;
            Ok((keys, self.client_for(to)?))
        };
        let prepared = prepare().map(|(keys, client)| (message.sign(&keys, at), client));
        async move {
            let (result, client) = match prepared {
                Ok((request, mut client)) => (client.send(&request, deadline).await, Some(client)),
                Err(fault) => (Err(fault), None),
            };
            let outcome = match result {
                Ok(outcome) => outcome,
                Err(Fault::Failed(failure)) => failure.into(),
                Err(Fault::Internal(reason)) => return Err(Trouble::Internal(reason)),
            };
            let attempt =
                Attempt { sequence, last_sequence, action, at, duration: began.elapsed(), outcome, trigger, format };
            let report = MetricsMessage::Attempted { succeeded: attempt.succeeded(), duration: attempt.duration };
            context.system.metrics.tell(report);
            Ok(Sent { attempt, client })
        }
    }

    /// A connection that an earlier URL or allow-list let through is closed.
    fn client_for(&mut self, to: &Arc<Subscription>) -> Result<Box<Client>, Fault> {
        let network = self.context.network.borrow().clone();
        match std::iter::from_fn(|| self.idle.pop_back()).find(|(client, _)| client.was_made_for(to, &network)) {
            Some((client, _)) => Ok(client),
            None => Client::new(to.clone(), network, self.context.resolver.clone()).map(Box::new),
        }
    }
}
