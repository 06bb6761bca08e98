//! Formats amounts for people. They are rounded, because they are sums and measurements.

use mohair_model::{Count, GPU, format_rounded, format_rounded_mb};

use crate::{Amounts, MEMORY_NAME, VCORES_NAME};

/// Rounds to about three digits, and groups the thousands: `2,304`, `0.5`.
pub fn number(value: f64) -> String {
    Count(format_rounded(value)).to_string()
}

/// Formats an amount with its unit or its name, for a sentence: `1.5 GB`, `2,304 vcores`, `2 GPUs`.
pub fn amount(resource: &str, value: f64) -> String {
    let noun = match (resource, value == 1.0) {
        (MEMORY_NAME, _) => return format_rounded_mb(value),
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
    }
}
