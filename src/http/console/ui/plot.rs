//! Plots of attempts, as inline SVG. Each has a text alternative for screen readers.

use std::time::Duration;

use maud::{Markup, html};

use super::parts::{counted, number};
use crate::clock;
use crate::http::console::visitor::Visitor;
use crate::model::names::SubscriptionId;
use crate::model::string_enum;
use crate::model::time::Timestamp;
use crate::service::{Bar, Plot, Result};

string_enum! {
    TimeRange { Hour = "hour", Day = "day", Week = "week" }
}

impl TimeRange {
    /// The width of a bar, and how many there are.
    fn bars(self) -> (Duration, u32) {
        let (minutes, count) = match self {
            Self::Hour => (1, 60),
            Self::Day => (30, 48),
            Self::Week => (180, 56),
        };
        (Duration::from_secs(60 * minutes), count)
    }

    /// Returns the shortest range that includes an attempt made at this time.
    pub fn covering(at: Option<Timestamp>) -> Self {
        let age = at.map_or(Duration::ZERO, |at| clock::now().since(at));
        Self::ALL.iter().copied().find(|span| age < span.bars().0 * (span.bars().1 - 1)).unwrap_or(Self::Week)
    }

    pub async fn read(self, visitor: &Visitor, id: &SubscriptionId) -> Result<Plot> {
        visitor.plot(id, self.bars().0, self.bars().1).await
    }
}

/// Renders a bar for each of the latest attempts. Failures are taller as well as red, so colour is not the only cue.
pub fn sparkline(outcomes: &[bool]) -> Markup {
    let failed = outcomes.iter().filter(|succeeded| !**succeeded).count();
    let description = format!("{failed} of the last {} failed", counted(outcomes.len() as i64, "attempt"));
    html! {
        @if outcomes.is_empty() { span.muted { "None yet" } } @else {
            svg.spark viewBox="0 0 120 20" role="img" aria-label=(description) {
                title { (description) }
                @for (succeeded, index) in outcomes.iter().rev().zip(1..) {
                    @let height = if *succeeded { 10 } else { 20 };
                    rect class=(if *succeeded { "good" } else { "bad" }) x=(121 - 5 * index) y=(20 - height) width="3.5" height=(height) rx="1" {}
                }
            }
        }
    }
}

/// Renders the plots of attempts and of latency. `path` returns the page's URL with some parameters changed.
pub fn history(Plot { bars, sample }: &Plot, span: TimeRange, path: impl Fn(&[(&str, &str)]) -> String) -> Markup {
    let most = bars.iter().map(|bar| bar.successes + bar.failures).max().unwrap_or_default().max(1);
    let slowest = bars.iter().filter_map(|bar| bar.median_ms).max().unwrap_or_default().max(1);
    let sum = |of: fn(&Bar) -> i64| number(bars.iter().map(of).sum::<i64>());
    let succeeded = sum(|bar| bar.successes);
    let failed = sum(|bar| bar.failures);
    let rect = |class: &str, index: usize, from: f64, to: f64| {
        // A bar that is not empty has a minimum height, so that it stays visible.
        let height = if to > from { (100.0 * (to - from)).max(2.0) } else { return html! {} };
        html! { rect class=(class) x=(index * 10 + 1) width="8" y=(format!("{:.1}", 100.0 - 100.0 * from - height)) height=(format!("{height:.1}")) {} }
    };
    let figure = |caption: Markup, description: String, top: String, drawing: Markup| {
        html! {
            figure.card.plot {
                figcaption { (caption) }
                .scale { span { (top) } span { "0" } }
                svg viewBox={ "0 0 " (bars.len() * 10) " 100" } preserveAspectRatio="none" role="img" aria-label=(description) { (drawing) }
                .axis { span { "1 " (span) " ago" } span { "now" } }
            }
        }
    };
    let counts = html! {
        @for (index, bar) in bars.iter().enumerate().filter(|(_, bar)| bar.successes + bar.failures > 0) {
            @let bad = bar.failures as f64 / most as f64;
            @let all = (bar.successes + bar.failures) as f64 / most as f64;
            @let since = bar.start.to_string();
            @let until = (bar.start + span.bars().0).to_string();
            a href={ (path(&[("span", span.as_str()), ("since", &since), ("until", &until)])) "#attempts" } tabindex="-1" {
                title { "From " (bar.start.0.format("%a %H:%M UTC")) ": " (number(bar.successes)) " succeeded, " (number(bar.failures)) " failed" }
                (rect("good", index, bad, all))
                (rect("bad", index, 0.0, bad))
            }
        }
    };
    let latencies = html! {
        @for (index, median) in bars.iter().enumerate().filter_map(|(index, bar)| Some((index, bar.median_ms?))) {
            g { title { (median) " ms" } (rect("neutral", index, 0.0, (f64::from(median) / f64::from(slowest)).max(0.02))) }
        }
    };
    let legend = html! {
        strong { "Attempts in the last " (span) }
        span.key.good { (succeeded) " succeeded" }
        span.key.bad { (failed) " failed" }
    };
    let sampled = html! { strong { "Latency" } span.key.neutral { "median of each bar's first " (sample) } };
    html! {
        nav #spans.choices aria-label="Time shown" {
            @for choice in TimeRange::ALL {
                a.chip href=(path(&[("span", choice.as_str())])) aria-current=[(*choice == span).then_some("page")] { "Last " (choice) }
            }
        }
        #plots.plots {
            (figure(legend, format!("In the last {span}, {succeeded} attempts succeeded and {failed} failed"), number(most), counts))
            (figure(sampled, format!("Median latency was at most {slowest} ms"), format!("{slowest} ms"), latencies))
        }
    }
}
