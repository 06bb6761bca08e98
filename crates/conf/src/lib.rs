//! Hadoop's configuration files, read into values that remember their file and line.
//!
//! [`Conf`] holds a directory's settings and gives them out as typed values. Whatever is wrong with one is a
//! [`Finding`], which names the place and the fix. Defaults come from the table in [`keys`].

mod acls;
mod check;
mod conf;
mod effective;
mod executor;
mod finding;
mod host_names;
mod hosts;
pub mod keys;
mod managers;
mod policy;
mod port_limits;
mod properties;
mod racks;
mod resources;
mod secrets;
mod services;
mod spelling;
mod state;
mod text_file;
mod value;
mod variables;
mod xml;

pub use acls::acl_settings;
pub use check::{Report, check, check_dir, check_protection, unbounded_cluster};
pub use conf::Conf;
pub use effective::{EffectiveConf, Overview, Setting};
pub use executor::ExecutorConfig;
pub use finding::{Finding, Findings, Severity};
pub use host_names::{LoopbackName, addresses_of, is_local, machine_name};
pub use hosts::{Exclusion, HostLists};
pub use managers::{Group, Port, join_addresses};
pub use policy::{FAIR_FILE, fair_allocation_file, policy, reload_policy};
pub use port_limits::PortSettings;
pub use properties::to_xml;
pub use racks::{DEFAULT_RACK, Racks};
pub use resources::{declared_node_resources, resource_types};
pub use services::{SHUFFLE_SERVICE, shuffle_port};
pub use state::{
    DefaultStateDir, LegacyStateDir, check_manager_state, is_trusted_dir, lost_at_reboot, manager_state_dir,
};
pub use value::{Address, Value};
pub use xml::bound_xml;
