//! Encodes a list of sequences as LEB128 distances, from an upper limit downwards. Sequences that lie close together
//! take about a byte each.

use super::names::Sequence;

/// `sequences` must be in ascending order, and none may be above `limit`.
pub fn pack(limit: Sequence, sequences: &[Sequence]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(sequences.len());
    let mut above = limit;
    for sequence in sequences.iter().rev() {
        leb128::write::unsigned(&mut bytes, above.0.abs_diff(sequence.0)).expect("a vector takes any bytes");
        above = *sequence;
    }
    bytes
}

pub fn unpack(limit: Sequence, mut bytes: &[u8]) -> Result<Vec<Sequence>, leb128::read::Error> {
    let mut sequences = Vec::new();
    while !bytes.is_empty() {
        let distance = leb128::read::unsigned(&mut bytes)?;
        sequences.push(Sequence(sequences.last().unwrap_or(&limit).0.saturating_sub_unsigned(distance)));
    }
    sequences.reverse();
    Ok(sequences)
}
