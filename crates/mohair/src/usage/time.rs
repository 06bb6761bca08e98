//! Parses the times that `--since` and `--until` take.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use mohair_model::parse_duration;

/// A time, as milliseconds before now or since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Ago(i64),
    At(i64),
}

impl Moment {
    pub fn at(self, now: i64) -> i64 {
        match self {
            Self::Ago(ms) => now.saturating_sub(ms).max(0),
            Self::At(ms) => ms,
        }
    }
}

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ago = || Some(Self::Ago(parse_duration(text)?.as_millis().try_into().unwrap_or(i64::MAX)));
        let local = || TimeZone::system().to_timestamp(text.parse::<DateTime>().ok()?).ok();
        let at = || Some(Self::At(text.parse::<Timestamp>().ok().or_else(local)?.as_millisecond()));
        let found = (text == "now").then_some(Self::Ago(0)).or_else(ago).or_else(at);
        found.ok_or("write a span such as 12h or 7d, or a time such as 2026-03-01 or 2026-03-01T08:00")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_and_times_are_read() {
        assert_eq!("1.5h".parse(), Ok(Moment::Ago(5_400_000)));
        assert_eq!("1970-01-02T01:00+01:00".parse(), Ok(Moment::At(86_400_000)));
        assert_eq!("2026-03-01".parse::<Moment>(), "2026-03-01T00:00".parse());
        assert!("2026-03-01".parse::<Moment>().is_ok());
        for text in ["", "7", "-1d", "infd", "2026-02-30", "yesterday"] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }
}
