//! The table of this node's containers and applications. Its changes also go to the journal.

mod commands;
mod container_table;
mod ended;
mod event;
mod live;
mod queries;
mod report;
mod stats;

pub(crate) use self::container_table::{Admission, ContainerTable};
pub(crate) use self::event::{ContainerEvent, ContainerEvents, plain_exit};
pub(crate) use self::report::{ContainerReport, OutputSource, Phase};
pub(crate) use self::stats::ContainerStats;
