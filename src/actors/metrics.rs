//! Counts what the other actors report. A scrape reads the counters from another thread.

use std::sync::Arc;

use actix::{Actor, Context, Handler};

use super::crash;
use super::kind::ActorKind;
use super::messages::MetricsMessage;
use super::system::System;

pub(super) struct MetricsActor {
    system: Arc<System>,
}

impl MetricsActor {
    pub fn new(system: &Arc<System>) -> Self {
        Self { system: system.clone() }
    }
}

impl Actor for MetricsActor {
    type Context = Context<Self>;
}

impl Handler<MetricsMessage> for MetricsActor {
    type Result = ();

    fn handle(&mut self, message: MetricsMessage, _: &mut Context<Self>) {
        match message {
            MetricsMessage::Published(events) => self.system.meters.count_published(events),
            MetricsMessage::PublishConflict => self.system.meters.count_conflict(),
            MetricsMessage::Attempted { failure, duration } => {
                crash::point(ActorKind::Metrics);
                self.system.meters.count_attempt(failure, duration);
            }
        }
    }
}
