//! The small things that many pages show.

use std::fmt;

use askama::Template;
use askama::filters::{HtmlSafe, Safe};
use mohair_model::GPU;
use mohair_web::Escaped;

pub use crate::figures::show::amounts;
use crate::figures::{self, Amounts, Figure, Load, MEMORY_NAME, VCORES_NAME, show};

/// Asked, charged and used of one resource, as three bars.
#[derive(Debug, Template)]
#[template(path = "parts/meter.html")]
pub struct Meter<'a> {
    pub resource: &'a str,
    pub figure: Figure,
    /// What there is to be had, where that is fixed.
    pub whole: Option<f64>,
    pub peak: Option<f64>,
}

/// A meter that fills a card.
#[derive(Debug, Template)]
#[template(path = "parts/gauge.html")]
pub struct Gauge<'a> {
    pub meter: Meter<'a>,
}

/// In UTC, until the script makes it local.
#[derive(Clone, Copy, Debug)]
pub struct Time(pub i64);

/// So many milliseconds, in two units at most.
#[derive(Clone, Copy, Debug)]
pub struct Span(pub i64);

impl HtmlSafe for Meter<'_> {}
impl HtmlSafe for Gauge<'_> {}
impl HtmlSafe for Time {}

/// For a length in SVG.
pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) } else { 0.0 })
}

/// Under a heading that names the resource.
pub fn bare(resource: &str, amount: f64) -> String {
    if resource == MEMORY_NAME && amount != 0.0 { show::memory(amount) } else { show::number(amount) }
}

/// The resources that tables have a column for.
pub fn columns(capacity: &Amounts) -> &'static [&'static str] {
    if capacity.gpus().is_some_and(|&gpus| gpus > 0.0) {
        &[MEMORY_NAME, VCORES_NAME, GPU]
    } else {
        &[MEMORY_NAME, VCORES_NAME]
    }
}

pub fn meter<'a>(resource: &'a str, load: &Load, whole: Option<&Amounts>) -> Meter<'a> {
    let figure = load.get(resource).copied().unwrap_or_default();
    Meter { resource, figure, whole: whole.and_then(|it| it.get(resource).copied()), peak: None }
}

/// Of memory and of vcores. What it is charged is its limit.
pub fn container_meters(container: &figures::Container) -> [Meter<'static>; 2] {
    let memory = Meter { peak: container.peak_memory_mb, ..meter(MEMORY_NAME, &container.load, None) };
    [memory, meter(VCORES_NAME, &container.load, None)]
}

/// For memory, vcores, and whatever else there is or is wanted.
pub fn gauges<'a>(load: &'a Load, whole: Option<&Amounts>) -> Vec<Gauge<'a>> {
    let meters = load.iter().map(|(resource, _)| meter(resource, load, whole)).enumerate();
    let shown = meters.filter(|(index, it)| *index < 2 || it.scale() + it.figure.pending > 0.0);
    shown.map(|(_, meter)| Gauge { meter }).collect()
}

impl Meter<'_> {
    fn scale(&self) -> f64 {
        let Figure { asked, charged, used, .. } = self.figure;
        [used, self.whole, self.peak].into_iter().flatten().fold(asked.max(charged), f64::max)
    }

    pub fn length(&self, amount: f64) -> String {
        percent(amount, self.scale())
    }

    /// Each with its class, its number and the length of its bar.
    pub fn bars(&self) -> [(&'static str, String, String); 3] {
        let Figure { asked, charged, used, .. } = self.figure;
        [("asked", Some(asked)), ("charged", Some(charged)), ("used", used)].map(|(name, amount)| {
            let text = amount.map_or_else(|| "–".to_owned(), |it| bare(self.resource, it));
            (name, text, self.length(amount.unwrap_or(0.0)))
        })
    }

    /// What the colours say, in words.
    pub fn sentence(&self) -> String {
        let Figure { asked, charged, used, .. } = self.figure;
        let amount = |amount| show::amount(self.resource, amount);
        let used = used.map_or_else(|| "use is not measured".to_owned(), |it| format!("{} used", amount(it)));
        let more = [("peak", self.peak), ("of", self.whole)];
        let more = more.into_iter().filter_map(|(word, it)| Some(format!(", {word} {}", amount(it?))));
        format!("{} asked, {} charged, {used}{}", amount(asked), amount(charged), more.collect::<String>())
    }

    fn remarks(&self) -> String {
        let (figure, amount) = (self.figure, |amount| show::amount(self.resource, amount));
        let remarks = [
            (figure.pending > 0.0).then(|| format!("{} more wanted", amount(figure.pending))),
            (figure.reserved > 0.0).then(|| format!("{} reserved", amount(figure.reserved))),
            figure.is_partly_measured().then(|| format!("use is known for {}", amount(figure.measured))),
            (figure.used.is_none() && figure.charged > 0.0).then(|| "use is not measured".to_owned()),
        ];
        remarks.into_iter().flatten().collect::<Vec<_>>().join(" · ")
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = jiff::Timestamp::from_millisecond(self.0).unwrap_or_default();
        write!(f, r#"<time datetime="{time:.0}">{}</time>"#, time.strftime("%Y-%m-%d %H:%M:%S UTC"))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000)];
        let Some(index) = units.iter().position(|&(_, ms)| self.0 >= ms) else {
            return write!(f, "{} ms", self.0.max(0));
        };
        let (unit, ms) = units[index];
        write!(f, "{} {unit}", self.0 / ms)?;
        match units.get(index + 1).map(|(lesser, lesser_ms)| (self.0 % ms / lesser_ms, lesser)) {
            Some((rest @ 1.., lesser)) => write!(f, " {rest} {lesser}"),
            _ => Ok(()),
        }
    }
}

/// How full something is, from 0 to 1, in the resource that is charged most.
pub fn fullness(load: &Load, capacity: &Amounts) -> f64 {
    let shares = load.iter().zip(capacity.iter()).map(|((_, figure), (_, whole))| figure.charged / whole);
    shares.fold(0.0, f64::max).min(1.0)
}

/// One of our sentences, with what is between backticks set as code.
pub fn prose(text: &str) -> Safe<String> {
    let part = |(index, part)| match index % 2 {
        0 => Escaped(part).to_string(),
        _ => format!("<code>{}</code>", Escaped(part)),
    };
    Safe(text.split('`').enumerate().map(part).collect())
}

/// The numbers that disagree, in bold, and then the reason.
pub fn explanation(note: &figures::Note) -> Safe<String> {
    let (numbers, reason) = note.text.split_at(note.text.find(": ").map_or(0, |colon| colon + 1));
    Safe(format!("<b>{}</b>{}.", Escaped(numbers), prose(reason).0))
}

/// `1 node`, `1,200 nodes`
pub fn counted(count: impl TryInto<u32>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u32::MAX);
    format!("{} {noun}{}", show::number(count.into()), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_has_two_units_at_most() {
        let spans = [-5, 999, 59_999, 60_000, 3_725_000, 90_000_000].map(|ms| Span(ms).to_string());
        assert_eq!(spans, ["0 ms", "999 ms", "59 s", "1 min", "1 h 2 min", "1 d 1 h"]);
    }
}
