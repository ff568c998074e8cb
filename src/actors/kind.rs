//! The names of the actors, as logs and metrics show them.

use crate::model::string_enum;

string_enum! {
    ActorKind {
        Supervisor = "supervisor", Delivery = "delivery", Feed = "feed", Metrics = "metrics",
        Sequencer = "sequencer", Recorder = "recorder", Housekeeper = "housekeeper", Mailer = "mailer",
    }
}
