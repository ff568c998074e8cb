//! Starts the actors of which a worker has one each. An actor is restarted after a panic, and ends when its [`Child`]
//! is dropped.

use std::sync::Arc;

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
    macro_rules! start {
        ($address:ident, $actor:ident) => {{
            let shared = system.clone();
            Child::spawn(supervise(system, &system.$address, None, move || $actor::new(&shared)))
        }};
    }
    vec![
        start!(metrics, MetricsActor),
        start!(feed, FeedActor),
        start!(recorder, RecorderActor),
        start!(sequencer, SequencerActor),
    ]
}

/// Starts the housekeeper, and the mailer if mail is configured.
pub fn start_maintenance_actors(system: &Arc<System>) -> Vec<Child> {
    let (address, shared) = (ActorAddress::<housekeeper::Due>::new(ActorKind::Housekeeper), system.clone());
    let mut actors = vec![Child::spawn(supervise(system, &address, None, move || HousekeeperActor::new(&shared)))];
    actors.extend(system.settings.portal.mail.clone().map(|mail| {
        let (address, shared) = (ActorAddress::<mailer::Due>::new(ActorKind::Mailer), system.clone());
        Child::spawn(supervise(system, &address, None, move || MailerActor::new(&shared, &mail)))
    }));
    actors
}
