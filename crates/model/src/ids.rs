//! Identifiers, spelled as Hadoop spells them.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// Names an application, as `application_<cluster timestamp>_<sequence>`. Ids sort in the order of their issue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ApplicationId {
    pub cluster_timestamp: i64,
    pub sequence: i32,
}

/// Names one run of an application's master. Numbers start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub application: ApplicationId,
    pub number: i32,
}

/// Names a container within the attempt to which it was granted. A container keeps its id if a later attempt
/// takes it over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId {
    pub attempt: AttemptId,
    /// The number is `epoch << 40 | sequence`, as on the wire.
    pub number: i64,
}

/// A NodeManager, named by the address of its container port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId {
    pub host: Arc<str>,
    pub port: u16,
}

/// The error for text that does not spell an id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not {kind} id; one looks like {example}")]
pub struct InvalidId {
    text: String,
    kind: &'static str,
    example: &'static str,
}

const EPOCH_SHIFT: u32 = 40;

impl ApplicationId {
    pub fn attempt(self, number: i32) -> AttemptId {
        AttemptId { application: self, number }
    }
}

impl AttemptId {
    /// The epoch counts restarts of the ResourceManager, so that ids never repeat.
    pub fn container(self, epoch: u32, sequence: i64) -> ContainerId {
        ContainerId { attempt: self, number: i64::from(epoch) << EPOCH_SHIFT | sequence }
    }
}

impl ContainerId {
    pub fn application(self) -> ApplicationId {
        self.attempt.application
    }

    pub fn epoch(self) -> i64 {
        self.number >> EPOCH_SHIFT
    }

    pub fn sequence(self) -> i64 {
        self.number & ((1 << EPOCH_SHIFT) - 1)
    }
}

impl NodeId {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.into(), port }
    }
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster_timestamp, self.sequence)
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ApplicationId { cluster_timestamp, sequence } = self.application;
        write!(f, "appattempt_{cluster_timestamp}_{sequence:04}_{:06}", self.number)
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("container_")?;
        if self.epoch() != 0 {
            write!(f, "e{:02}_", self.epoch())?;
        }
        let ApplicationId { cluster_timestamp, sequence } = self.application();
        write!(f, "{cluster_timestamp}_{sequence:04}_{:02}_{:06}", self.attempt.number, self.sequence())
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// Parses exactly `N` unsigned numbers joined by `_`.
fn numbers<const N: usize>(text: &str) -> Option<[i64; N]> {
    let number = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit()).then(|| part.parse().ok())?;
    text.split('_').map(number).collect::<Option<Vec<i64>>>()?.try_into().ok()
}

fn application(cluster_timestamp: i64, sequence: i64) -> Option<ApplicationId> {
    Some(ApplicationId { cluster_timestamp, sequence: sequence.try_into().ok()? })
}

fn invalid(text: &str, kind: &'static str, example: &'static str) -> InvalidId {
    InvalidId { text: text.to_owned(), kind, example }
}

impl FromStr for ApplicationId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let parse = || {
            let [timestamp, sequence] = numbers(text.strip_prefix("application_")?)?;
            application(timestamp, sequence)
        };
        parse().ok_or_else(|| invalid(text, "an application", "application_1700000000000_0001"))
    }
}

impl FromStr for AttemptId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let parse = || {
            let [timestamp, sequence, attempt] = numbers(text.strip_prefix("appattempt_")?)?;
            Some(application(timestamp, sequence)?.attempt(attempt.try_into().ok()?))
        };
        parse().ok_or_else(|| invalid(text, "an attempt", "appattempt_1700000000000_0001_000001"))
    }
}

impl FromStr for ContainerId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let parse = || {
            let rest = text.strip_prefix("container_")?;
            let [epoch, timestamp, sequence, attempt, container] = match rest.strip_prefix('e') {
                Some(with_epoch) => numbers(with_epoch)?,
                None => numbers(&format!("0_{rest}"))?,
            };
            let attempt = application(timestamp, sequence)?.attempt(attempt.try_into().ok()?);
            (epoch < 1 << 23 && container < 1 << EPOCH_SHIFT)
                .then(|| attempt.container(epoch as u32, container))
        };
        parse().ok_or_else(|| invalid(text, "a container", "container_1700000000000_0001_01_000001"))
    }
}

impl FromStr for NodeId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        let parse = || {
            let (host, port) = text.rsplit_once(':').filter(|(host, _)| !host.is_empty())?;
            Some(Self::new(host, port.parse().ok()?))
        };
        parse().ok_or_else(|| invalid(text, "a node", "worker1:45454"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round_trip<T: FromStr<Err = InvalidId> + ToString>(text: &str) {
        assert_eq!(text.parse::<T>().unwrap().to_string(), text);
    }

    #[test]
    fn ids_round_trip_and_widths_are_minimums() {
        round_trip::<ApplicationId>("application_1798200431904_0005");
        round_trip::<ApplicationId>("application_1_123456");
        round_trip::<AttemptId>("appattempt_1798200431904_0005_000001");
        round_trip::<ContainerId>("container_1798200431904_0005_01_000003");
        round_trip::<ContainerId>("container_e07_1798200431904_0005_100_1234567");
        round_trip::<NodeId>("worker:8041");
    }

    #[test]
    fn the_epoch_sits_above_bit_forty() {
        let id: ContainerId = "container_e02_1_0001_01_000003".parse().unwrap();
        assert_eq!(id.number, (2 << 40) + 3);
    }

    #[test]
    fn malformed_ids_are_refused() {
        for text in ["", "application_1", "application_1_-2", "application_1_2_3", "application_1_9999999999"]
        {
            assert!(text.parse::<ApplicationId>().is_err(), "{text}");
        }
        assert!("container_e99999999999_1_1_1_1".parse::<ContainerId>().is_err());
        assert!("worker:70000".parse::<NodeId>().is_err());
    }
}
