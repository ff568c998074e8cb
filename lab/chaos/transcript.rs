//! Writes a history as text, in the order of time, for finding the cause of a violation.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use crate::traffic::history::History;
use crate::traffic::losses::Promotion;

pub fn write(history: &History, path: &Path) -> io::Result<()> {
    let mut lines = Vec::new();
    for (number, publish) in history.publishes.iter().enumerate() {
        let (key, sequence) = (history.key_of(number), history.end.sequences.get(&number));
        let erased = if history.end.erased.contains(&number) { ", erased" } else { "" };
        lines.push((publish.began, format!("event {number}: key {key:?}, sequence {sequence:?}{erased}, {publish:?}")));
    }
    for promotion in &history.promotions {
        let Promotion { outage, lost_commits, lost_sequences, lost_erasures, cursors, .. } = promotion;
        lines.push((*outage.start(), format!("{outage:?} kept the cursors {cursors:?}")));
        let losses =
            format!("the commits {lost_commits:?}, sequences {lost_sequences:?} and erasures {lost_erasures:?}");
        lines.push((*outage.start(), format!("{outage:?} lost {losses}")));
    }
    lines.extend(history.arrivals.iter().map(|arrival| (arrival.at, arrival.to_string())));
    lines.extend(history.faults.iter().map(|fault| (fault.began, fault.to_string())));
    lines.extend(history.rejoins.iter().map(|rejoin| (rejoin.at, format!("{rejoin:?}"))));
    lines.extend(history.erasures.iter().map(|erasure| (erasure.began, format!("{erasure:?}"))));
    lines.extend(history.resends.iter().map(|resend| (resend.began, format!("{resend:?}"))));
    lines.extend(history.order_changes.iter().map(|change| (change.began, format!("{change:?}"))));
    lines.sort_by_key(|(at, _)| *at);
    let mut file = BufWriter::new(File::create(path)?);
    for (_, line) in lines {
        writeln!(file, "{line}")?;
    }
    file.flush()
}
