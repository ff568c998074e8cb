//! How the events of a backlog are distributed over ordering keys.

#[derive(Clone, Copy)]
pub enum KeyDistribution {
    None,
    /// 4,096 keys, drawn at random.
    Even,
    /// 40 keys. That is fewer than the subscription's concurrency, so each key has a long queue.
    Few,
    /// Every second event has this key, and the rest are as in `Even`.
    HalfOn(&'static str),
    AllOn(&'static str),
}

impl KeyDistribution {
    /// The receiver checks the order of this key's events, and does not count them.
    pub const BUSY: &str = "busy";
    /// The receiver refuses this key's events.
    pub const STUCK: &str = "stuck";

    pub fn of(self, number: u64) -> Option<String> {
        match self {
            Self::None => None,
            Self::AllOn(key) => Some(key.into()),
            Self::HalfOn(key) if number.is_multiple_of(2) => Some(key.into()),
            Self::Even | Self::HalfOn(_) => Some(format!("k{}", rand::random_range(0..4096))),
            Self::Few => Some(format!("k{}", rand::random_range(0..40))),
        }
    }
}
