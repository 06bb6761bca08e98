//! Medians, spreads and ratios, printed as the rows of one Markdown table.

use std::fmt;

use crate::cluster::Side;
use crate::support::Outcome;

/// What one measure came to in each round.
#[derive(Clone, Debug, Default)]
pub struct Samples(pub Vec<f64>);

#[derive(Clone, Copy, Debug)]
pub enum Better {
    Higher,
    Lower,
}

/// One result for each side that was measured, Mohair's first.
#[derive(Debug)]
pub struct Sides<T>(Vec<(Side, T)>);

pub fn print_head() {
    println!(
        "| Measure: median (least to most) | Mohair | Hadoop, tuned | Hadoop, defaults | Lead over Hadoop's best |"
    );
    println!("|---|---|---|---|---|");
}

/// For a measure that Hadoop has no part in.
pub fn print_alone(measure: &str, ours: &Samples, remark: &str) {
    println!("| {measure} | {ours} | | | {remark} |");
}

impl<T> Sides<T> {
    pub fn measure(sides: &[Side], mut measure: impl FnMut(Side) -> Outcome<T>) -> Outcome<Self> {
        let in_turn = |&side| Ok((side, measure(side).map_err(|error| format!("{side:?}: {error}"))?));
        Ok(Self(sides.iter().map(in_turn).collect::<Outcome<_>>()?))
    }

    /// With `better`, the row ends in how many times better Mohair did than the better Hadoop.
    pub fn print(&self, measure: &str, better: Option<Better>, samples: impl Fn(&T) -> Samples) {
        let of = |wanted| self.0.iter().find(|(side, _)| *side == wanted).map(|(_, result)| samples(result));
        let [ours, tuned, defaults] = Side::ALL.map(|side| of(side).unwrap_or_default());
        let lead = |theirs: &Samples| match (better?, ours.median()?, theirs.median()?) {
            (Better::Higher, ours, theirs) => Some(ours / theirs),
            (Better::Lower, ours, theirs) => Some(theirs / ours),
        };
        let lead = [&tuned, &defaults].into_iter().filter_map(lead).reduce(f64::min);
        let lead = lead.map_or(String::new(), |lead| format!("{} times", rounded(lead)));
        println!("| {measure} | {ours} | {tuned} | {defaults} | {lead} |");
    }
}

impl<T> Sides<Vec<T>> {
    /// A shared machine's speed drifts from minute to minute, by more than a close contest is decided by.
    pub fn take_turns(
        sides: &[Side],
        rounds: usize,
        mut measure: impl FnMut(Side) -> Outcome<T>,
    ) -> Outcome<Self> {
        let mut all = Self(sides.iter().map(|&side| (side, Vec::new())).collect());
        for _ in 0..rounds {
            for ((_, results), (_, result)) in all.0.iter_mut().zip(Sides::measure(sides, &mut measure)?.0) {
                results.push(result);
            }
        }
        Ok(all)
    }
}

impl Samples {
    pub fn one(value: f64) -> Self {
        Self(vec![value])
    }

    pub fn of<T>(rounds: &[T], value: impl Fn(&T) -> f64) -> Self {
        Self(rounds.iter().map(value).collect())
    }

    pub fn median(&self) -> Option<f64> {
        let sorted = self.sorted();
        Some((sorted.get(sorted.len() / 2)? + sorted[(sorted.len() - 1) / 2]) / 2.0)
    }

    fn sorted(&self) -> Vec<f64> {
        let mut sorted = self.0.clone();
        sorted.sort_by(f64::total_cmp);
        sorted
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.median().map(rounded), &self.sorted()[..]) {
            (Some(median), [least, .., most]) => {
                write!(f, "{median} ({} to {})", rounded(*least), rounded(*most))
            }
            (median, _) => f.write_str(&median.unwrap_or_default()),
        }
    }
}

/// To three figures, or to a whole number with commas.
pub fn rounded(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        ..999.5 => format!("{value:.0}"),
        _ => {
            let digits = format!("{value:.0}");
            let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
            groups.collect::<Vec<_>>().join(",")
        }
    }
}
