//! Makes one attempt: signs, sends, times it and reports it.

use std::rc::Rc;
use std::sync::Arc;

use tokio::time::Instant;

use super::Depot;
use crate::actors::Trouble;
use crate::actors::metrics::Report;
use crate::clock;
use crate::model::attempt::{Attempt, Outcome};
use crate::model::event::Event;
use crate::model::names::{Action, Sequence};
use crate::model::secret::Secret;
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::outbound::format::Message;
use crate::outbound::{Client, Fault, Network, keys};

/// A request, and what its attempt is recorded as.
pub struct Parcel {
    message: Message,
    sequence: Sequence,
    last_sequence: Option<Sequence>,
    action: Action,
}

impl Parcel {
    pub fn new(subscription: &Subscription, first: &Event, rest: &[&Event]) -> Self {
        Self {
            message: Message::new(&subscription.repository, &subscription.rules, first, rest),
            sequence: first.sequence,
            last_sequence: subscription.rules.batch.map(|_| rest.last().unwrap_or(&first).sequence),
            action: first.content.action.clone(),
        }
    }
}

pub struct Sender {
    depot: Rc<Depot>,
    network: Arc<Network>,
    /// With the version of the subscription that it was made for.
    client: Option<(Box<Client>, Arc<Subscription>)>,
    /// Once there has been an attempt: its secrets, if they could be read.
    last_secrets: Option<Option<Vec<Secret>>>,
}

impl Sender {
    pub fn new(depot: &Rc<Depot>) -> Self {
        Self { depot: depot.clone(), network: depot.network.borrow().clone(), client: None, last_secrets: None }
    }

    pub fn is_connected(&self) -> bool {
        self.client.is_some()
    }

    pub fn disconnect(&mut self) {
        self.client = None;
    }

    pub fn last_secrets(&self) -> Option<Option<Vec<Secret>>> {
        self.last_secrets.clone()
    }

    /// Says whether the allow-lists or authorities have changed. A connection that the old ones let
    /// through is closed.
    pub fn follow_network(&mut self) -> bool {
        let current = self.depot.network.borrow();
        let changed = !Arc::ptr_eq(&current, &self.network);
        if changed {
            (self.network, self.client) = (current.clone(), None);
        }
        changed
    }

    pub async fn send(
        &mut self,
        to: &Arc<Subscription>,
        parcel: Parcel,
        deadline: Instant,
    ) -> Result<Attempt, Trouble> {
        let Parcel { message, sequence, last_sequence, action } = parcel;
        let (at, began) = (clock::now(), Instant::now());
        let outcome = match self.post(to, message, at, deadline).await {
            Ok(outcome) => outcome,
            Err(Fault::Failed(failure)) => failure.into(),
            Err(Fault::Internal(reason)) => return Err(Trouble::Internal(reason)),
        };
        let attempt = Attempt { sequence, last_sequence, action, at, duration: began.elapsed(), outcome };
        self.depot
            .system
            .metrics
            .tell(Report::Attempted { succeeded: attempt.succeeded(), duration: attempt.duration });
        Ok(attempt)
    }

    async fn post(
        &mut self,
        to: &Arc<Subscription>,
        message: Message,
        now: Timestamp,
        deadline: Instant,
    ) -> Result<Outcome, Fault> {
        let secrets = self.last_secrets.insert(None).insert(self.depot.keyring.secrets(to, now)?);
        let keys = secrets.iter().map(|secret| keys::key(secret, to.rules.format)).collect::<Result<Vec<_>, _>>()?;
        let client = match self.client.take().filter(|(_, made_for)| Arc::ptr_eq(made_for, to)) {
            Some(kept) => kept,
            None => (Box::new(Client::new(to.clone(), self.network.clone(), self.depot.resolver.clone())?), to.clone()),
        };
        self.client.insert(client).0.send(&message.sign(&keys, now), deadline).await
    }
}
