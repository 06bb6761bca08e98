//! Several ResourceManagers, of which one is active, with their state in ZooKeeper.
//!
//! The `campaign` follows the `election`, and runs one term of the ordinary ResourceManager whenever it wins.
//! That term answers only while its [`Lease`] holds, and writes its `records` only through a fenced `claim`.

mod campaign;
mod claim;
mod election;
mod lease;
mod records;
mod role;
mod settings;

pub use self::campaign::Campaign;
pub use self::claim::WriteError;
pub use self::lease::{Lease, since_boot};
pub use self::role::{Role, Wish};
pub use self::settings::Ensemble;
