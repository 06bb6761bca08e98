//! The real NodeManager. Except in `cluster`, the test plays its ResourceManager and an ApplicationMaster.

mod cluster;
mod deaths;
mod docker;
mod folders;
mod full_disks;
mod health;
mod launch;
mod launcher;
mod localization;
mod manager;
mod restart;
mod shuffle;
mod small_disk;
mod stage;
mod state;
mod tokens;
mod tracking;
mod users;
