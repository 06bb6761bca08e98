//! Formats amounts for people. They are rounded, because they are sums and measurements.

use mohair_model::GPU;

use crate::{Amounts, MEMORY_NAME, VCORES_NAME};

/// Rounds to about three digits: `2304`, `12.5`, `0.25`
pub fn plain(value: f64) -> String {
    let decimals = match value.abs() {
        100.0.. => return format!("{value:.0}"),
        10.0.. => 1,
        _ => 2,
    };
    format!("{value:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Rounds like [`plain`], and groups the thousands: `2,304`, `0.5`
pub fn number(value: f64) -> String {
    let mut text = plain(value);
    let first_digit = usize::from(text.starts_with('-'));
    let mut place = text.find('.').unwrap_or(text.len());
    while place > first_digit + 3 {
        place -= 3;
        text.insert(place, ',');
    }
    text
}

/// Formats memory in binary units, as YARN does everywhere: `512 MB`, `1.5 GB`, `17.4 TB`.
pub fn memory(memory_mb: f64) -> String {
    let mut amount = memory_mb.round();
    let mut units = &["MB", "GB", "TB", "PB"][..];
    while amount >= 1024.0 && units.len() > 1 {
        amount /= 1024.0;
        units = &units[1..];
    }
    format!("{} {}", plain(amount), units[0])
}

/// Formats an amount with its unit or its name, for a sentence: `1.5 GB`, `2,304 vcores`, `2 GPUs`.
pub fn amount(resource: &str, value: f64) -> String {
    let noun = match (resource, value == 1.0) {
        (MEMORY_NAME, _) => return memory(value),
        (VCORES_NAME, true) => "vcore",
        (GPU, true) => "GPU",
        (GPU, false) => "GPUs",
        (name, _) => name,
    };
    format!("{} {noun}", number(value))
}

/// Lists memory, vcores and any other amount that is not zero: `2 GB, 1 vcore`.
pub fn amounts(amounts: &Amounts) -> String {
    let shown = amounts.iter().enumerate().filter(|&(index, (_, &value))| index < 2 || value > 0.0);
    shown.map(|(_, (resource, &value))| amount(resource, value)).collect::<Vec<_>>().join(", ")
}

/// The name of a resource type, for a heading.
pub fn title(resource: &str) -> &str {
    match resource {
        MEMORY_NAME => "Memory",
        VCORES_NAME => "Vcores",
        GPU => "GPUs",
        name => name,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_keep_about_three_digits() {
        let numbers = [0.0, 0.004, 0.5, 10.0, 12.34, 99.99, 100.0, 2304.0, 1e6].map(number);
        assert_eq!(numbers, ["0", "0", "0.5", "10", "12.3", "100", "100", "2,304", "1,000,000"]);
        let sizes = [0.0, 1000.4, 1536.0, 252_928.0, 72.0 * 252_928.0].map(memory);
        assert_eq!(sizes, ["0 MB", "1000 MB", "1.5 GB", "247 GB", "17.4 TB"]);
    }
}
