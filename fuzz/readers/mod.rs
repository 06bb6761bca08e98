//! The readers of other people's bytes, each with sound inputs to start from.
//!
//! The fuzz targets and the seeded tests (`crates/mohair/tests/e2e/readers.rs`) both run these.

mod configuration;
mod logs;
mod wire;

pub struct Reader {
    pub name: &'static str,
    /// Whether the input was accepted. Panics on a fault.
    pub read: fn(&[u8]) -> bool,
    pub samples: fn() -> Vec<Vec<u8>>,
}

pub const ALL: [Reader; 10] = [
    wire::RPC,
    wire::SASL,
    wire::CREDENTIALS,
    configuration::SITE,
    configuration::CAPACITY,
    configuration::FAIR,
    configuration::EXECUTOR,
    configuration::HOSTS,
    configuration::RACKS,
    logs::TFILE,
];
