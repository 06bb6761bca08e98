//! Draws lines over time, in SVG.

use std::fmt::Write;

use askama::Template;
use askama::filters::HtmlSafe;
use mohair_model::format_elapsed_ms;

use super::widgets::bare;
use crate::samples::{Sample, Samples};

/// The size of the drawing in its own units. The browser stretches sample.
const WIDTH: f32 = 1000.0;
const HEIGHT: f32 = 100.0;
const POINTS_MAX: usize = 120;
/// The time axis is the shortest of these that holds the samples, so that a young cluster fills the chart.
const SPANS_MINUTES: [i64; 8] = [1, 2, 3, 5, 10, 20, 30, 60];

#[derive(Debug, Template)]
#[template(path = "parts/chart.html")]
pub struct Chart<'a> {
    resource: &'a str,
    /// The name and the class of each line. Later ones are drawn over earlier ones.
    lines: &'a [(&'a str, &'a str)],
    points: Vec<Point>,
    top: f32,
    /// The length of the time axis, in words.
    span: String,
}

#[derive(Debug)]
struct Point {
    x: f32,
    age_ms: i64,
    values: Vec<f32>,
}

impl HtmlSafe for Chart<'_> {}

impl<'a> Chart<'a> {
    /// `read` gives a sample's value for each line. Where samples share a point, it shows their highest.
    pub fn new(
        samples: &Samples,
        resource: &'a str,
        lines: &'a [(&'a str, &'a str)],
        read: impl Fn(&Sample) -> &[f32],
    ) -> Self {
        let samples: Vec<_> = samples.0.iter().collect();
        let [first, now] =
            [samples.first(), samples.last()].map(|sample| sample.map_or(0, |sample| sample.time));
        let spans = SPANS_MINUTES.map(|minutes| minutes * 60_000);
        let span = spans.into_iter().find(|&span| now - first <= span).unwrap_or(3_600_000);
        let point = |group: &[&Sample]| {
            let highest = |line| group.iter().map(|sample| read(sample)[line]).fold(f32::NAN, f32::max);
            let age = now - group[group.len() - 1].time;
            let x = (WIDTH - WIDTH * age as f32 / span as f32).max(0.0).round();
            Point { x, age_ms: age, values: (0..lines.len()).map(highest).collect() }
        };
        // Samples are grouped by the clock, so that a point keeps its samples from one refresh to the next.
        let step = span / POINTS_MAX as i64;
        let points: Vec<_> = samples.chunk_by(|a, b| a.time / step == b.time / step).map(point).collect();
        let top = points.iter().flat_map(|point| &point.values).copied().fold(0.0, f32::max);
        Self { resource, lines, points, top, span: format_elapsed_ms(span) }
    }

    /// The SVG path of one line, which has a gap wherever a value is unknown.
    fn path(&self, line: usize, is_area: bool) -> String {
        let mut path = String::new();
        let is_known = |point: &Point| !point.values[line].is_nan();
        for run in self.points.chunk_by(|a, b| is_known(a) == is_known(b)).filter(|run| is_known(&run[0])) {
            for (index, point) in run.iter().enumerate() {
                let y = HEIGHT - HEIGHT * point.values[line] / self.top.max(f32::MIN_POSITIVE);
                let _ = write!(path, "{}{} {y:.1}", if index == 0 { 'M' } else { 'L' }, point.x);
            }
            if is_area {
                let _ = write!(path, "V{HEIGHT}H{}Z", run[0].x);
            }
        }
        path
    }

    /// The tooltip over each point: its left edge, its width and its text.
    fn tips(&self) -> impl Iterator<Item = (f32, f32, String)> {
        self.points.iter().zip(self.points.iter().skip(1)).map(|(earlier, point)| {
            let known = self.lines.iter().zip(&point.values).filter(|(_, value)| !value.is_nan());
            let values = known.map(|((name, _), &value)| format!("\n{name}: {}", self.label(value)));
            let when = if point.age_ms == 0 {
                "Now".to_owned()
            } else {
                format!("{} ago", format_elapsed_ms(point.age_ms))
            };
            (earlier.x, point.x - earlier.x, when + &values.collect::<String>())
        })
    }

    fn label(&self, value: f32) -> String {
        bare(self.resource, value.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_has_a_gap_where_nothing_was_measured() {
        let sample = |(step, value): (i64, f32)| Sample {
            time: step * 15_000,
            resources: Box::default(),
            containers: [value; 2],
            applications: [0.0; 2],
        };
        let samples = Samples((0..).zip([0.0, 4.0, f32::NAN, 2.0, 2.0]).map(sample).collect());
        let chart = Chart::new(&samples, "", &[("Used", "used")], |sample| &sample.containers);
        assert_eq!(chart.path(0, false), "M0 100.0L250 0.0M750 50.0L1000 50.0");
    }
}
