//! Units of measure, and the numbers, sizes and durations that people type and read.
//!
//! Every command, page and message prints its amounts through this module, so that they all agree.

use std::fmt;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo};

/// One of the units that Hadoop allows on a resource type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit {
    symbol: &'static str,
    /// The size in pico-units, the smallest there is.
    picos: i128,
}

const ONE: i128 = 1_000_000_000_000;

const fn unit(symbol: &'static str, picos: i128) -> Unit {
    Unit { symbol, picos }
}

const UNITS: [Unit; 15] = [
    unit("p", 1),
    unit("n", 1_000),
    unit("u", 1_000_000),
    Unit::THOUSANDTH,
    Unit::NONE,
    unit("k", ONE * 1000),
    unit("M", ONE * 1000_i128.pow(2)),
    unit("G", ONE * 1000_i128.pow(3)),
    unit("T", ONE * 1000_i128.pow(4)),
    unit("P", ONE * 1000_i128.pow(5)),
    unit("Ki", ONE << 10),
    Unit::MEBI,
    unit("Gi", ONE << 30),
    unit("Ti", ONE << 40),
    unit("Pi", ONE << 50),
];

impl Unit {
    pub const NONE: Self = unit("", ONE);
    pub const THOUSANDTH: Self = unit("m", ONE / 1000);
    pub const MEBI: Self = unit("Mi", ONE << 20);
    /// The symbols of all units, for an error message to list.
    pub const SYMBOLS: &str = "p, n, u, m, k, M, G, T, P, Ki, Mi, Gi, Ti, Pi";

    pub fn parse(symbol: &str) -> Option<Self> {
        UNITS.into_iter().find(|unit| unit.symbol == symbol)
    }

    pub fn symbol(self) -> &'static str {
        self.symbol
    }

    /// Converts `amount` from this unit, rounding toward zero as Hadoop's `UnitsConversionUtil` does.
    /// Returns `None` on overflow.
    pub fn convert(self, amount: i64, to: Self) -> Option<i64> {
        if self == to {
            return Some(amount);
        }
        (i128::from(amount).checked_mul(self.picos)? / to.picos).try_into().ok()
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.symbol)
    }
}

/// Reads an unsigned decimal such as `0.5` exactly. Returns `None` if it is finer than a thousandth.
pub fn parse_thousandths(text: &str) -> Option<i64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let mut digits = whole.bytes().chain(fraction.bytes()).peekable();
    let fraction = fraction.trim_end_matches('0');
    if digits.peek().is_none() || !digits.all(|b| b.is_ascii_digit()) || fraction.len() > 3 {
        return None;
    }
    format!("{whole}{fraction:0<3}").parse().ok()
}

/// Prints thousandths exactly: `1500` as `1.5`, `2000` as `2`.
pub fn format_thousandths(amount: i64) -> String {
    let sign = if amount < 0 { "-" } else { "" };
    let text = format!("{sign}{}.{:03}", amount.unsigned_abs() / 1000, amount.unsigned_abs() % 1000);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Displays a number with its digits grouped: `1,234,567`.
#[derive(Clone, Copy, Debug)]
pub struct Count<T>(pub T);

impl<T: fmt::Display> fmt::Display for Count<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        let first_digit = usize::from(text.starts_with('-'));
        let mut position = text.find('.').unwrap_or(text.len());
        while position > first_digit + 3 {
            position -= 3;
            text.insert(position, ',');
        }
        f.write_str(&text)
    }
}

/// Prints a sum or a measurement to about three digits: `2304`, `12.5`, `0.25`.
pub fn format_rounded(value: f64) -> String {
    let decimals = match value.abs() {
        100.0.. => return format!("{value:.0}"),
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Reads `512`, `512M`, `1.5g` or `2GiB` as MiB, rounded up. Suffixes are powers of 1024, as in `-Xmx`.
pub fn parse_memory_mb(text: &str) -> Option<i64> {
    let text = text.trim();
    let (number, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let kib_each: u128 = match suffix.to_ascii_lowercase().as_str() {
        "k" | "kb" | "ki" | "kib" => 1,
        "" | "m" | "mb" | "mi" | "mib" => 1 << 10,
        "g" | "gb" | "gi" | "gib" => 1 << 20,
        "t" | "tb" | "ti" | "tib" => 1 << 30,
        _ => return None,
    };
    let thousandths = u128::try_from(parse_thousandths(number.trim_end())?).ok()?;
    (thousandths * kib_each).div_ceil(1000 << 10).try_into().ok()
}

/// Prints a limit or a request exactly: `3072` as `3 GB`, `1536` as `1536 MB`.
pub fn format_memory_mb(memory_mb: i64) -> String {
    if memory_mb != 0 && memory_mb % 1024 == 0 {
        format!("{} GB", memory_mb / 1024)
    } else {
        format!("{memory_mb} MB")
    }
}

/// Prints a sum or a measurement of memory to about three digits: `512 MB`, `1.25 GB`, `17.4 TB`.
pub fn format_rounded_mb(memory_mb: f64) -> String {
    let (amount, unit) = in_largest_unit(memory_mb.round(), &["MB", "GB", "TB", "PB"]);
    format!("{} {unit}", format_rounded(amount))
}

/// Prints the size of a file with at most one decimal: `512 B`, `1.5 GB`, `300 GB`.
pub fn format_bytes(bytes: u64) -> String {
    let (amount, unit) = in_largest_unit(bytes as f64, &["B", "KB", "MB", "GB", "TB", "PB", "EB"]);
    let rounded = if amount < 100.0 { (amount * 10.0).round() / 10.0 } else { amount.round() };
    format!("{rounded} {unit}")
}

/// Converts `amount` from the first of `units` to the largest one that it fills. Each unit is 1024 times
/// the one before it, as everywhere in YARN.
fn in_largest_unit(amount: f64, units: &[&'static str]) -> (f64, &'static str) {
    if amount >= 1024.0 && units.len() > 1 {
        in_largest_unit(amount / 1024.0, &units[1..])
    } else {
        (amount, units[0])
    }
}

/// Reads a duration that has a unit, such as `250ms`, `1h30m` or `1.5d`. A day is 24 hours.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let parse = |text: &str| -> Option<Duration> {
        let span: Span = text.parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    parse(text).or_else(|| {
        // jiff allows no fraction of a day or a week, so such a number is multiplied by its unit here.
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = parse(&format!("1{}", &text[number.len()..]))?;
        Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit.as_secs_f64()).ok()
    })
}

/// Prints a configured duration exactly: `10 min`, `45 s`, `250 ms`.
pub fn format_duration(duration: Duration) -> String {
    match duration.as_millis() {
        ms if ms >= 120_000 && ms.is_multiple_of(60_000) => format!("{} min", ms / 60_000),
        ms if ms.is_multiple_of(1000) => format!("{} s", ms / 1000),
        ms => format!("{ms} ms"),
    }
}

/// Prints an elapsed time in at most two units, for a page: `250 ms`, `1 min`, `1 h 2 min`.
pub fn format_elapsed_ms(ms: i64) -> String {
    match two_largest_units(ms) {
        ((0, _), _) => format!("{} ms", ms.max(0)),
        ((count, unit), Some((rest @ 1.., smaller))) => format!("{count} {unit} {rest} {smaller}"),
        ((count, unit), _) => format!("{count} {unit}"),
    }
}

/// Prints an elapsed time for a narrow column in a terminal: `45s`, `12m05s`, `3h12m`, `2d03h`.
pub fn format_elapsed_ms_compact(ms: i64) -> String {
    match two_largest_units(ms) {
        ((count, unit), Some((rest, smaller))) => format!("{count}{unit:.1}{rest:02}{smaller:.1}"),
        ((count, unit), None) => format!("{count}{unit}"),
    }
}

/// Splits `ms` into its largest unit, from days down to seconds, and the remainder in the next unit.
/// A negative time, which a clock that was set back can cause, counts as zero.
fn two_largest_units(ms: i64) -> ((i64, &'static str), Option<(i64, &'static str)>) {
    match ms.max(0) / 1000 {
        seconds @ ..60 => ((seconds, "s"), None),
        seconds @ ..3600 => ((seconds / 60, "min"), Some((seconds % 60, "s"))),
        seconds @ ..86_400 => ((seconds / 3600, "h"), Some((seconds / 60 % 60, "min"))),
        seconds => ((seconds / 86_400, "d"), Some((seconds / 3600 % 24, "h"))),
    }
}

/// Prints a time as Hadoop's `Times.format` does: `Thu Jan 01 00:00:00 +0000 1970`.
pub fn format_hadoop_time(time: jiff::Timestamp, zone: TimeZone) -> String {
    time.to_zoned(zone).strftime("%a %b %d %H:%M:%S %z %Y").to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_convert_toward_zero_and_report_overflow() {
        let unit = |symbol| Unit::parse(symbol).unwrap();
        assert_eq!(unit("Gi").convert(3, Unit::MEBI), Some(3072));
        assert_eq!(unit("G").convert(1, Unit::MEBI), Some(953));
        assert_eq!(unit("Pi").convert(i64::MAX, unit("p")), None);
        assert_eq!(Unit::parse("MB"), None);
    }

    #[test]
    fn decimals_are_exact() {
        let parsed = ["0.5", ".25", "2", "1.5000", "3."].map(parse_thousandths);
        assert_eq!(parsed, [500, 250, 2000, 1500, 3000].map(Some));
        for text in ["", ".", "-1", "0.0001", "1e3", "1.2.3", "99999999999999999999"] {
            assert_eq!(parse_thousandths(text), None, "{text}");
        }
        assert_eq!([1500, 2000, 10_000, 0, -5].map(format_thousandths), ["1.5", "2", "10", "0", "-0.005"]);
    }

    #[test]
    fn memory_takes_the_usual_suffixes() {
        let parsed = ["512", "512M", "1.5g", "2 GiB", "1T", "1k"].map(parse_memory_mb);
        assert_eq!(parsed, [512, 512, 1536, 2048, 1 << 20, 1].map(Some));
        assert_eq!(["M", "12X", "-1G"].map(parse_memory_mb), [None; 3]);
    }

    #[test]
    fn digits_are_grouped() {
        let counts = [0.0, 999.0, -100.0, 2304.5, 1e6].map(|number| Count(number).to_string());
        assert_eq!(counts, ["0", "999", "-100", "2,304.5", "1,000,000"]);
    }

    #[test]
    fn sizes_are_exact_or_rounded() {
        assert_eq!([0, 1536, 3072].map(format_memory_mb), ["0 MB", "1536 MB", "3 GB"]);
        let memory = [0.0, 1000.4, 1280.0, 1536.0, 252_928.0, 72.0 * 252_928.0].map(format_rounded_mb);
        assert_eq!(memory, ["0 MB", "1000 MB", "1.25 GB", "1.5 GB", "247 GB", "17.4 TB"]);
        let files = [0, 1023, 1280, 1536, 300 << 30, u64::MAX].map(format_bytes);
        assert_eq!(files, ["0 B", "1023 B", "1.3 KB", "1.5 KB", "300 GB", "16 EB"]);
    }

    #[test]
    fn a_duration_needs_a_unit_and_may_have_a_fraction() {
        let parsed = ["0s", "250ms", "1h30m", ".5h", "1.5d", "2w", "1e3s", "PT5M"].map(parse_duration);
        let expected_ms = [0, 250, 5_400_000, 1_800_000, 129_600_000, 1_209_600_000, 1_000_000, 300_000];
        assert_eq!(parsed, expected_ms.map(|ms| Some(Duration::from_millis(ms))));
        for text in ["", "7", "d", "-1d", "-1.5d", "infd", "1mo", "5x", "2026-03-01"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    #[test]
    fn durations_are_exact_or_have_two_units_at_most() {
        let exact = [250, 60_000, 150_000, 600_000].map(Duration::from_millis).map(format_duration);
        assert_eq!(exact, ["250 ms", "60 s", "150 s", "10 min"]);
        let elapsed = [-5, 999, 59_999, 60_000, 3_725_000, 90_000_000];
        assert_eq!(
            elapsed.map(format_elapsed_ms),
            ["0 ms", "999 ms", "59 s", "1 min", "1 h 2 min", "1 d 1 h"]
        );
        assert_eq!(elapsed.map(format_elapsed_ms_compact), ["0s", "0s", "59s", "1m00s", "1h02m", "1d01h"]);
    }

    #[test]
    fn times_read_as_in_hadoop() {
        let text = format_hadoop_time(jiff::Timestamp::UNIX_EPOCH, TimeZone::UTC);
        assert_eq!(text, "Thu Jan 01 00:00:00 +0000 1970");
    }
}
