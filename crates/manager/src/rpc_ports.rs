//! The ResourceManager's RPC ports, by the names that Hadoop's settings give them.

use mohair_conf::Address;
use mohair_model::Sourced;

/// A value for each of the three ports that only an active ResourceManager serves.
#[derive(Clone, Debug)]
pub struct TermPorts<T> {
    pub client: T,
    /// The port that masters call.
    pub scheduler: T,
    /// The port that nodes call.
    pub tracker: T,
}

/// The configured addresses of one ResourceManager's RPC ports.
#[derive(Clone, Debug)]
pub struct RpcAddresses {
    pub of_term: TermPorts<Sourced<Address>>,
    pub admin: Sourced<Address>,
}

impl<T> TermPorts<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        [&self.client, &self.scheduler, &self.tracker].into_iter()
    }

    pub fn try_map<U, E>(&self, convert: impl Fn(&T) -> Result<U, E>) -> Result<TermPorts<U>, E> {
        Ok(TermPorts {
            client: convert(&self.client)?,
            scheduler: convert(&self.scheduler)?,
            tracker: convert(&self.tracker)?,
        })
    }
}
