//! Plots of attempts, as inline SVG. Each says in words what it shows.

use maud::{Markup, html};

use super::parts::{counted, number, time};
use crate::clock;
use crate::http::wire::{AttemptView, Verdict};

const COLUMNS: usize = 60;

/// A mark for each of the latest attempts. Failures are taller as well as red.
pub fn spark(outcomes: &[bool]) -> Markup {
    let failed = outcomes.iter().filter(|succeeded| !**succeeded).count();
    let words = format!("{failed} of the last {} failed", counted(outcomes.len() as i64, "attempt"));
    html! {
        @if outcomes.is_empty() { span.muted { "None yet" } } @else {
            svg.spark viewBox="0 0 120 20" role="img" aria-label=(words) {
                title { (words) }
                @for (succeeded, place) in outcomes.iter().rev().zip(1..) {
                    @let height = if *succeeded { 10 } else { 20 };
                    rect class=(if *succeeded { "good" } else { "bad" }) x=(121 - 5 * place) y=(20 - height) width="3.5" height=(height) rx="1" {}
                }
            }
        }
    }
}

#[derive(Clone, Default)]
struct Column {
    failures: usize,
    milliseconds: Vec<u64>,
}

impl Column {
    fn median(&self) -> u64 {
        self.milliseconds.get(self.milliseconds.len() / 2).copied().unwrap_or_default()
    }
}

/// Attempts and their latency, from the oldest of these until now.
pub fn history(attempts: &[AttemptView]) -> Markup {
    let Some(start) = attempts.iter().map(|attempt| attempt.at).min() else { return html! {} };
    let span = clock::now().since(start).as_secs_f64().max(1.0);
    let mut columns = vec![Column::default(); COLUMNS];
    for attempt in attempts {
        let column =
            &mut columns[((attempt.at.since(start).as_secs_f64() / span * COLUMNS as f64) as usize).min(COLUMNS - 1)];
        column.failures += usize::from(attempt.outcome == Verdict::Failure);
        column.milliseconds.push(attempt.duration_ms);
    }
    columns.iter_mut().for_each(|column| column.milliseconds.sort_unstable());
    let most = columns.iter().map(|column| column.milliseconds.len()).max().unwrap_or_default().max(1);
    let slowest = columns.iter().map(Column::median).max().unwrap_or_default().max(1);
    let failed: usize = columns.iter().map(|column| column.failures).sum();
    let used = || columns.iter().enumerate().filter(|(_, column)| !column.milliseconds.is_empty());
    let bar = |class: &str, place: usize, from: f64, to: f64| {
        html! { rect class=(class) x=(place * 10 + 1) width="8" y=(format!("{:.1}", 100.0 - 100.0 * to)) height=(format!("{:.1}", 100.0 * (to - from))) {} }
    };
    let figure = |caption: Markup, words: String, top: String, bars: Markup| {
        html! {
            figure.card.plot {
                figcaption { (caption) }
                .scale { span { (top) } span { "0" } }
                svg viewBox="0 0 600 100" preserveAspectRatio="none" role="img" aria-label=(words) { (bars) }
                .axis { (time(start)) span { "now" } }
            }
        }
    };
    let counts = html! {
        @for (place, column) in used() {
            @let (all, bad) = (column.milliseconds.len(), column.failures);
            g {
                title { (all - bad) " delivered, " (bad) " failed" }
                (bar("bad", place, 0.0, bad as f64 / most as f64))
                (bar("good", place, bad as f64 / most as f64, all as f64 / most as f64))
            }
        }
    };
    let latencies = html! {
        @for (place, column) in used() {
            g { title { (column.median()) " ms" } (bar("neutral", place, 0.0, (column.median() as f64 / slowest as f64).max(0.02))) }
        }
    };
    let legend = html! {
        strong { "Attempts" }
        span.key.good { (number((attempts.len() - failed) as i64)) " delivered" }
        span.key.bad { (number(failed as i64)) " failed" }
    };
    html! {
        .plots {
            (figure(legend, format!("{failed} of the last {} attempts failed", attempts.len()), most.to_string(), counts))
            (figure(html! { strong { "Latency" } span.key.neutral { "median" } }, format!("Median latency was at most {slowest} ms"), format!("{slowest} ms"), latencies))
        }
    }
}
