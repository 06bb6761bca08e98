//! Several ResourceManagers, of which one is active, with their state in ZooKeeper.
//!
//! The [`Campaign`] follows the election, and runs one term of the ordinary ResourceManager whenever it wins.
//! That term answers only while its leader lease holds, and its writes are fenced. The [`Role`] tells the admin
//! port and the web port whether a term is running, and passes an operator's orders to the campaign.

mod campaign;
mod role;

pub use self::campaign::Campaign;
pub use self::role::{Intent, Role};
