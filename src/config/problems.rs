//! A list of what is wrong with the configuration, so that one run reports all of it.

#[derive(Clone, Debug, Default)]
pub struct Problems(pub Vec<String>);

impl Problems {
    /// Returns `value` if the list is empty, and otherwise the list.
    pub fn or<T>(self, value: T) -> Result<T, Self> {
        if self.0.is_empty() { Ok(value) } else { Err(self) }
    }
}

impl From<String> for Problems {
    fn from(problem: String) -> Self {
        Self(vec![problem])
    }
}

impl std::fmt::Display for Problems {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHOWN: usize = 5;
        f.write_str(&self.0[..self.0.len().min(SHOWN)].join("; "))?;
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, "; and {more} more, which `hookrail check` lists"),
        }
    }
}

impl std::error::Error for Problems {}
