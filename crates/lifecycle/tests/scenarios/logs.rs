//! What nodes report of their uploads of logs.

use mohair_lifecycle::{Effect, LogUpload};

use crate::world::*;

#[test]
fn the_outcome_of_an_upload_is_saved_and_a_failed_try_is_not() {
    let mut world = World::with_nodes(&["a"]);
    let master = world.master();
    let allocation = world.ask(master, 1).remove(0);
    world.report(&allocation, exited(0));
    let id = master.application;
    let mut is_saved = |upload| {
        world.take_effects();
        world.step(|cluster| cluster.report_log_upload(&node("a"), id, upload, ""));
        world.take_effects().iter().any(|effect| matches!(effect, Effect::Save(_)))
    };
    assert!(!is_saved(LogUpload::Failing));
    assert!(is_saved(LogUpload::Succeeded));
    assert!(!is_saved(LogUpload::Succeeded));
}
