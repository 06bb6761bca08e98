//! The small elements that many pages show.

use std::fmt;

use askama::Template;
use askama::filters::{HtmlSafe, Safe};
use mohair_model::GPU;
use mohair_web::Escaped;

pub use mohair_stats::show::amounts;
use mohair_stats::{Amounts, Load, MEMORY_NAME, ResourceLoad, VCORES_NAME, show};

/// Asked, charged and used of one resource, as three bars.
#[derive(Debug, Template)]
#[template(path = "parts/meter.html")]
pub struct Meter<'a> {
    pub resource: &'a str,
    pub load: ResourceLoad,
    /// The capacity or the limit, if there is one.
    pub whole: Option<f64>,
    pub peak: Option<f64>,
}

/// A meter that fills a card.
#[derive(Debug, Template)]
#[template(path = "parts/gauge.html")]
pub struct Gauge<'a> {
    pub meter: Meter<'a>,
}

/// A time in milliseconds. It is written in UTC, and the page's script makes it local.
#[derive(Clone, Copy, Debug)]
pub struct Time(pub i64);

impl HtmlSafe for Meter<'_> {}
impl HtmlSafe for Gauge<'_> {}
impl HtmlSafe for Time {}

/// Formats a fraction as a length in SVG.
pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", if whole > 0.0 { (100.0 * part / whole).clamp(0.0, 100.0) } else { 0.0 })
}

/// Formats an amount without the resource's name, for use under a heading that names value.
pub fn bare(resource: &str, amount: f64) -> String {
    if resource == MEMORY_NAME && amount != 0.0 {
        mohair_model::format_rounded_mb(amount)
    } else {
        show::number(amount)
    }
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
    let load = load.get(resource).copied().unwrap_or_default();
    Meter { resource, load, whole: whole.and_then(|whole| whole.get(resource).copied()), peak: None }
}

/// A container's meters for memory and for vcores.
pub fn container_meters(container: &mohair_stats::Container) -> [Meter<'static>; 2] {
    let memory = Meter { peak: container.peak_memory_mb, ..meter(MEMORY_NAME, &container.load, None) };
    [memory, meter(VCORES_NAME, &container.load, None)]
}

/// The gauges for memory, for vcores, and for any other type that exists or is wanted.
pub fn gauges<'a>(load: &'a Load, whole: Option<&Amounts>) -> Vec<Gauge<'a>> {
    let meters = load.iter().map(|(resource, _)| meter(resource, load, whole)).enumerate();
    let shown = meters.filter(|(index, meter)| *index < 2 || meter.scale() + meter.load.pending > 0.0);
    shown.map(|(_, meter)| Gauge { meter }).collect()
}

impl Meter<'_> {
    fn scale(&self) -> f64 {
        let ResourceLoad { asked, charged, used, .. } = self.load;
        [used, self.whole, self.peak].into_iter().flatten().fold(asked.max(charged), f64::max)
    }

    pub fn length(&self, amount: f64) -> String {
        percent(amount, self.scale())
    }

    /// The three bars, each with its CSS class, its text and its length.
    pub fn bars(&self) -> [(&'static str, String, String); 3] {
        let ResourceLoad { asked, charged, used, .. } = self.load;
        [("asked", Some(asked)), ("charged", Some(charged)), ("used", used)].map(|(name, amount)| {
            let text = amount.map_or_else(|| "–".to_owned(), |value| bare(self.resource, value));
            (name, text, self.length(amount.unwrap_or(0.0)))
        })
    }

    /// Says in words what the bars show.
    pub fn sentence(&self) -> String {
        let ResourceLoad { asked, charged, used, .. } = self.load;
        let amount = |amount| show::amount(self.resource, amount);
        let used =
            used.map_or_else(|| "use is not measured".to_owned(), |value| format!("{} used", amount(value)));
        let more = [("peak", self.peak), ("of", self.whole)];
        let more = more.into_iter().filter_map(|(word, value)| Some(format!(", {word} {}", amount(value?))));
        format!("{} asked, {} charged, {used}{}", amount(asked), amount(charged), more.collect::<String>())
    }

    fn remarks(&self) -> String {
        let load = self.load;
        let amount = |amount| show::amount(self.resource, amount);
        let remarks = [
            (load.pending > 0.0).then(|| format!("{} more wanted", amount(load.pending))),
            (load.reserved > 0.0).then(|| format!("{} reserved", amount(load.reserved))),
            load.is_partly_measured().then(|| format!("use is known for {}", amount(load.measured))),
            (load.used.is_none() && load.charged > 0.0).then(|| "use is not measured".to_owned()),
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

/// How full something is, from 0 to 1, in the resource that is charged most.
pub fn fullness(load: &Load, capacity: &Amounts) -> f64 {
    let shares = load.iter().zip(capacity.iter()).map(|((_, load), (_, whole))| load.charged / whole);
    shares.fold(0.0, f64::max).min(1.0)
}

/// Turns one of our sentences into HTML, in which text between backticks is set as code.
pub fn prose(text: &str) -> Safe<String> {
    let part = |(index, part)| match index % 2 {
        0 => Escaped(part).to_string(),
        _ => format!("<code>{}</code>", Escaped(part)),
    };
    Safe(text.split('`').enumerate().map(part).collect())
}

/// Turns a note into HTML: the numbers in bold, and then the reason.
pub fn explanation(note: &mohair_stats::Note) -> Safe<String> {
    let (numbers, reason) = note.text.split_at(note.text.find(": ").map_or(0, |colon| colon + 1));
    Safe(format!("<b>{}</b>{}.", Escaped(numbers), prose(reason).0))
}
