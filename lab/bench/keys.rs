//! The keys of a backlog's events.

#[derive(Clone, Copy)]
pub enum Keys {
    None,
    /// 4,096 keys, drawn at random.
    Even,
    /// Fewer keys than a subscription has slots, so that each is far behind.
    Few,
    /// Every other event has this key.
    HalfOn(&'static str),
    AllOn(&'static str),
}

impl Keys {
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
