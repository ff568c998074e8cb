//! The part of a hash that the database keeps, where it only has to recognise a value that it has seen.

/// Returns the first 8 bytes of a SHA-256 hash as a `bigint`. The results are stored, so they must never change.
pub fn short_hash(hash: [u8; 32]) -> i64 {
    i64::from_le_bytes(std::array::from_fn(|at| hash[at]))
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_is_the_first_8_bytes_with_the_lowest_first() {
        assert_eq!(super::short_hash(std::array::from_fn(|at| at as u8 + 1)), 0x0807_0605_0403_0201);
    }
}
