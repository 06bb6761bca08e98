//! Numbers as people read them.

use std::fmt;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digits_are_grouped() {
        let counts = [0.0, 999.0, -100.0, 2304.5, 1e6].map(|number| Count(number).to_string());
        assert_eq!(counts, ["0", "999", "-100", "2,304.5", "1,000,000"]);
    }
}
