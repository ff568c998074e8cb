//! The wall clock, at the precision that PostgreSQL keeps.

use chrono::{SubsecRound, Utc};

use crate::model::time::Timestamp;

pub fn now() -> Timestamp {
    Timestamp(Utc::now().trunc_subsecs(6))
}
