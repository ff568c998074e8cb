//! Measurements, their targets, and the table of their medians.

use std::fmt::{self, Display};

use comfy_table::presets::ASCII_MARKDOWN;

#[derive(Clone, Copy)]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub struct Figure {
    work: String,
    value: f64,
    unit: &'static str,
    /// The name and the value of a baseline from the same run. With a baseline, the target applies to the ratio.
    reference: Option<(&'static str, f64)>,
    target: Option<Target>,
}

impl Figure {
    pub fn new(work: impl Into<String>, value: f64, unit: &'static str) -> Self {
        Self { work: work.into(), value, unit, reference: None, target: None }
    }

    pub fn against(self, name: &'static str, reference: f64) -> Self {
        Self { reference: Some((name, reference)), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    /// The number that the target applies to: the ratio to the baseline if there is one, or else the value.
    fn judged(&self) -> f64 {
        self.value / self.reference.map_or(1.0, |(_, reference)| reference)
    }
}

impl Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}: {} {}", self.work, number(self.value), self.unit)?;
        match self.reference {
            Some((name, value)) => write!(out, ", {} of {name} ({})", number(self.judged()), number(value)),
            None => Ok(()),
        }
    }
}

/// The results. Each inner list is a line of the table, and holds that figure from every run.
#[derive(Default)]
pub struct Table(Vec<Vec<Figure>>);

impl Table {
    pub fn add(&mut self, figure: Figure) {
        match self.0.iter_mut().find(|line| line[0].work == figure.work) {
            Some(line) => line.push(figure),
            None => self.0.push(vec![figure]),
        }
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut table = comfy_table::Table::new();
        table.load_style(ASCII_MARKDOWN).set_header(["Work", "Measured", "Ratio", "Target", "Holds"]);
        for line in &self.0 {
            let median = |of: &dyn Fn(&Figure) -> f64| quantile(line.iter().map(of).collect(), 0.5);
            let (first, judged) = (&line[0], median(&Figure::judged));
            let ratio = first.reference.map(|(name, _)| {
                let reference = median(&|figure| figure.reference.map_or(f64::NAN, |(_, value)| value));
                format!("{} of {name} ({})", number(judged), number(reference))
            });
            let (target, holds) = match first.target {
                Some(Target::AtLeast(bound)) => (format!("at least {bound}"), Some(judged >= bound)),
                Some(Target::AtMost(bound)) => (format!("at most {bound}"), Some(judged <= bound)),
                None => (String::new(), None),
            };
            let measured = format!("{} {}", number(median(&|figure| figure.value)), first.unit);
            let holds = holds.map_or("", |holds| if holds { "yes" } else { "NO" });
            table.add_row([&first.work, &measured, &ratio.unwrap_or_default(), &target, holds]);
        }
        table.fmt(out)
    }
}

/// Interpolates linearly between the two nearest values. Returns NaN if there are no values.
pub fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    let place = values.len().saturating_sub(1) as f64 * share;
    let at = |place: f64| values.get(place as usize).copied().unwrap_or(f64::NAN);
    at(place.floor()) + (at(place.ceil()) - at(place.floor())) * place.fract()
}

fn number(value: f64) -> String {
    match value {
        100.0.. => indicatif::HumanCount(value.round() as u64).to_string(),
        10.0.. => format!("{value:.1}"),
        _ => format!("{value:.2}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_judged_by_the_median_of_each_runs_own_ratio() {
        let verdict = |bound| {
            let mut table = Table::default();
            for (value, bare) in [(100.0, 1000.0), (900.0, 1000.0), (150.0, 500.0)] {
                table.add(Figure::new("drain", value, "/s").against("bare", bare).target(Target::AtLeast(bound)));
            }
            table.to_string()
        };
        assert!(verdict(0.29).contains("150 /s   | 0.30 of bare (1,000) | at least 0.29 | yes"));
        assert!(verdict(0.31).contains("NO"));
    }
}
