//! The limits of both daemons' ports, from the settings.

use std::time::Duration;

use mohair_model::PortLimits;

use crate::{Conf, Finding};

/// The limits for each kind of port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortSettings {
    pub rpc: PortLimits,
    pub http: PortLimits,
}

impl Default for PortSettings {
    fn default() -> Self {
        let rpc = PortLimits::default();
        Self { rpc, http: PortLimits { message_bytes_max: 64 << 10, ..rpc } }
    }
}

impl PortSettings {
    pub fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let positive = |key| match conf.get::<u32>(key)? {
            zero if zero.value == 0 => Err(Finding::error(&zero.origin, "is zero", "write a higher limit")),
            limit => Ok(limit.value as usize),
        };
        let time = |key| positive(key).map(|millis| Duration::from_millis(millis as u64));
        let http = PortLimits {
            connections_max: positive("mohair.limits.connections")?,
            connections_per_peer_max: positive("mohair.limits.connections-per-peer")?,
            message_bytes_max: positive("hadoop.http.max.request.header.size")?,
            buffered_bytes_max: positive("mohair.limits.buffered-mb")? << 20,
            idle_time_max: time("mohair.limits.idle-ms")?,
            stall_time_max: time("mohair.limits.stall-ms")?,
        };
        let for_rpc = usize::try_from(conf.get::<i32>("ipc.server.max.connections")?.value).unwrap_or(0);
        let rpc = PortLimits {
            connections_max: if for_rpc > 0 { for_rpc } else { http.connections_max },
            message_bytes_max: positive("ipc.maximum.data.length")?,
            ..http
        };
        Ok(Self { rpc, http })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_are_those_of_the_table_of_keys() {
        assert_eq!(PortSettings::from_conf(&Conf::default()), Ok(PortSettings::default()));
    }
}
