//! The ResourceManager's stored state: what survives a `kill -9`, and what a bad disk does to it.

mod absent_nodes;
mod clock;
mod faults;
mod history;
mod restart;

use std::path::PathBuf;

use mohair_client::proto::{ApplicationSubmissionContext, GetApplicationsRequest};
use mohair_model::ApplicationId;
use mohair_wire::convert::required;
use rustix::process::Signal;

use crate::support::{Running, Site};

fn crash(manager: &mut Running) {
    manager.signal(Signal::KILL);
    manager.finish();
}

fn restart(site: &Site, manager: &mut Running) {
    crash(manager);
    *manager = site.start_manager();
}

fn state_dir(site: &Site) -> PathBuf {
    mohair_conf::manager_state_dir(&site.conf()).unwrap().value
}

/// An application that stays until it is killed, and needs no node.
fn idle(name: &str) -> ApplicationSubmissionContext {
    ApplicationSubmissionContext {
        application_name: Some(name.to_owned()),
        unmanaged_am: Some(true),
        ..Default::default()
    }
}

#[track_caller]
fn submit(site: &Site, name: &str) -> ApplicationId {
    site.query(async |client| client.submit(idle(name)).await)
}

#[track_caller]
fn kill(site: &Site, id: ApplicationId) {
    site.query(async |client| client.kill(id, Some("enough")).await);
}

fn listed(site: &Site, filter: GetApplicationsRequest) -> Vec<ApplicationId> {
    let reports = site.query(async |client| client.applications(filter).await);
    reports.iter().map(|report| required(&report.application_id).unwrap()).collect()
}
