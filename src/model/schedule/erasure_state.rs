//! What a schedule knows about erasures in its feed. The `erasure` module acts on it.

#[derive(Default)]
pub struct ErasureState {
    /// The database's change count at the last erasure that the schedule knows of.
    pub last: i64,
    /// The lanes may hold an erased event, or be stuck on one.
    pub must_check: bool,
    pub is_checking: bool,
}

impl ErasureState {
    pub fn since(last: i64) -> Self {
        Self { last, ..Self::default() }
    }

    pub fn are_settled(&self) -> bool {
        !self.must_check && !self.is_checking
    }
}
