//! Numbers as people read them.

use std::fmt;

/// Displays a number with its digits grouped: `1,234,567`.
#[derive(Clone, Copy, Debug)]
pub struct Count<T>(pub T);

/// `512 B`, `1.5 GB`, `300 GB`: rounded, and binary as everywhere in YARN.
#[derive(Clone, Copy, Debug)]
pub struct Bytes(pub u64);

impl<T: fmt::Display> fmt::Display for Count<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.0.to_string();
        let first_digit = usize::from(text.starts_with('-'));
        let mut place = text.find('.').unwrap_or(text.len());
        while place > first_digit + 3 {
            place -= 3;
            text.insert(place, ',');
        }
        f.write_str(&text)
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog2() / 10;
        let amount = self.0 as f64 / 1024_f64.powi(power.cast_signed());
        let rounded = if amount < 100.0 { (amount * 10.0).round() / 10.0 } else { amount.round() };
        write!(f, "{rounded} {}", ["B", "KB", "MB", "GB", "TB", "PB", "EB"][power as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_grouped_and_rounded() {
        let counts = [0.0, 999.0, -100.0, 2304.5, 1e6].map(|number| Count(number).to_string());
        assert_eq!(counts, ["0", "999", "-100", "2,304.5", "1,000,000"]);
        let sizes = [0, 1023, 1536, 300 << 30, u64::MAX].map(|it| Bytes(it).to_string());
        assert_eq!(sizes, ["0 B", "1023 B", "1.5 KB", "300 GB", "16 EB"]);
    }
}
