//! Starts the actors of which a worker has one each. An actor is restarted after a panic, and ends when its [`Child`]
//! is dropped.

use std::sync::Arc;

use actix::{Actor, Context, Handler, Message};

use crate::actors::address::ActorAddress;
use crate::actors::feed::FeedActor;
use crate::actors::housekeeper::{self, HousekeeperActor};
use crate::actors::kind::ActorKind;
use crate::actors::mailer::{self, MailerActor};
use crate::actors::metrics::MetricsActor;
use crate::actors::recorder::RecorderActor;
use crate::actors::restart::{Child, supervise};
use crate::actors::sequencer::SequencerActor;
use crate::actors::system::System;

/// Starts the actors that run for as long as the supervisor does.
pub fn start_core_actors(system: &Arc<System>) -> Vec<Child> {
    vec![
        start(system, &system.metrics, MetricsActor::new),
        start(system, &system.feed, FeedActor::new),
        start(system, &system.recorder, RecorderActor::new),
        start(system, &system.sequencer, SequencerActor::new),
    ]
}

/// Starts the housekeeper, and the mailer if mail is configured.
pub fn start_maintenance_actors(system: &Arc<System>) -> Vec<Child> {
    let address = ActorAddress::<housekeeper::Due>::new(ActorKind::Housekeeper);
    let mut actors = vec![start(system, &address, HousekeeperActor::new)];
    if let Some(mail) = system.settings.portal.mail.clone() {
        let address = ActorAddress::<mailer::Due>::new(ActorKind::Mailer);
        actors.push(start(system, &address, move |system| MailerActor::new(system, &mail)));
    }
    actors
}

fn start<A, M>(system: &Arc<System>, address: &ActorAddress<M>, make: impl Fn(&Arc<System>) -> A + 'static) -> Child
where
    A: Actor<Context = Context<A>> + Handler<M>,
    M: Message<Result = ()> + Send + 'static,
{
    let its_system = system.clone();
    Child::spawn(supervise(system, address, None, move || make(&its_system)))
}
