//! The types that a setting's text can be read as.

use std::fmt;
use std::path::PathBuf;

/// A type that [`Conf::get`](crate::Conf::get) can parse a setting into.
pub trait Value: Sized {
    /// Reads trimmed text. The error says what to write instead, as in `true or false`.
    fn parse(text: &str) -> Result<Self, String>;
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

/// A local path, with or without `file://`.
impl Value for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        let path = text.strip_prefix("file://").or(text.strip_prefix("file:")).unwrap_or(text);
        if path.is_empty() || path.contains("://") {
            Err("a path on this machine".into())
        } else {
            Ok(path.into())
        }
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, String> {
        text.to_ascii_lowercase().parse().map_err(|_| "true or false".into())
    }
}

/// A number. As in Java, a type letter may follow it.
impl Value for f64 {
    fn parse(text: &str) -> Result<Self, String> {
        let number = text.strip_suffix(['f', 'F', 'd', 'D']).unwrap_or(text).parse().ok();
        number.filter(|number: &f64| number.is_finite()).ok_or_else(|| "a number, such as 0.5".into())
    }
}

impl Value for f32 {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(f64::parse(text)?.clamp(Self::MIN.into(), Self::MAX.into()) as Self)
    }
}

macro_rules! whole_numbers {
    ($($integer:ty),*) => {$(
        /// Decimal, or hexadecimal after `0x`.
        impl Value for $integer {
            fn parse(text: &str) -> Result<Self, String> {
                let lower = text.to_ascii_lowercase();
                let is_hex = lower.trim_start_matches('-').starts_with("0x");
                let number = if is_hex { i128::from_str_radix(&lower.replacen("0x", "", 1), 16) } else { text.parse() };
                let number = number.map_err(|_| "a whole number, with no unit")?;
                number.try_into().map_err(|_| format!("a whole number from {} to {}", Self::MIN, Self::MAX))
            }
        }
    )*};
}

whole_numbers!(i32, i64, u16, u32, u64, usize);

/// A list separated by commas. Blank items are dropped.
impl<T: Value> Value for Vec<T> {
    fn parse(text: &str) -> Result<Self, String> {
        // Hadoop's getTrimmedStrings also splits at line ends.
        let items = text.split([',', '\n']).map(str::trim).filter(|item| !item.is_empty());
        items
            .map(|item| T::parse(item).map_err(|each| format!("a list with commas, each item {each}")))
            .collect()
    }
}

/// A host name or IP address, not yet resolved, and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// The host. An IPv6 address is stored without brackets.
    pub host: String,
    pub port: u16,
}

impl Address {
    pub fn parse(text: &str, default_port: u16) -> Option<Self> {
        // Hadoop's NetUtils reads an address as a URI, so it lets a scheme pass.
        let text = text.split_once("://").map_or(text, |(_, rest)| rest.trim_end_matches('/'));
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') => (host, port.parse().ok()?),
            _ => (text, default_port),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
        (is_name || host.parse::<std::net::Ipv6Addr>().is_ok()).then(|| Self { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}
