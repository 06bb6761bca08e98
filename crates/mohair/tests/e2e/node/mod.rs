//! The real NodeManager. Except in `cluster`, the test plays its ResourceManager and an ApplicationMaster.

mod cluster;
mod deaths;
mod dirs;
mod docker;
mod full_disks;
mod health;
mod launch;
mod launcher;
mod localization;
mod manager;
mod restart;
mod rig;
mod shuffle;
mod small_disk;
mod state;
mod tokens;
mod tracking;
mod users;
