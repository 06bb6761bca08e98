//! The launcher against the real kernel. `tests/run-in-guest` runs the same tests on cgroup v2.

mod cgroups;
mod files;
mod lifecycle;
mod memory;
mod rig;
mod roles;

use libtest_mimic::{Arguments, Trial};

/// Trials named after their functions. One marked `both` runs with cgroups and without.
macro_rules! trials {
    ($($test:path),*; both: $($both:path),* $(,)?) => {
        vec![
            $(trial(stringify!($test), "", $test),)*
            $(
                trial(stringify!($both), "::in_cgroups", || $both(rig::Mode::Cgroups)),
                trial(stringify!($both), "::without_cgroups", || $both(rig::Mode::Bare)),
            )*
        ]
    };
}

fn trial(name: &str, suffix: &str, test: fn() -> rig::TestResult) -> Trial {
    let name = format!("{name}{suffix}");
    Trial::test(name.clone(), move || match test() {
        Ok(()) => Ok(()),
        Err(rig::Skip(why)) if std::env::var("CI").is_ok_and(|ci| ci == "true") => Err(why.into()),
        Err(rig::Skip(why)) => {
            eprintln!("skipped {name}: {why}");
            Ok(())
        }
    })
}

fn main() {
    mohair_isolate::run_if_launcher();
    roles::play_if_asked();
    let trials = trials![
        lifecycle::a_container_gets_what_it_was_given_and_nothing_else,
        lifecycle::a_failed_launch_names_what_failed,
        lifecycle::programs_are_found_as_a_shell_finds_them,
        lifecycle::signals_are_told_apart_from_stops,
        lifecycle::what_a_dead_supervisor_left_is_killed_unless_the_machine_has_restarted,
        lifecycle::a_state_dir_serves_one_launcher,
        lifecycle::the_next_launcher_ends_what_a_crash_left_running,
        cgroups::limits_reach_the_kernel_and_follow_updates,
        cgroups::a_capped_container_reports_its_throttling,
        cgroups::the_process_limit_refuses_forks,
        cgroups::a_container_inherits_neither_counts_nor_limits_from_the_one_before,
        cgroups::an_ordinary_user_is_told_what_is_missing,
        cgroups::an_ordinary_user_enforces_in_a_delegated_cgroup,
        cgroups::a_configured_hierarchy_is_used_or_refused,
        memory::the_kill_of_any_process_ends_the_container,
        memory::the_nodes_shortage_is_not_the_containers_fault,
        memory::a_grown_container_lives_and_a_shrunk_one_dies,
        memory::polling_kills_a_steady_excess,
        memory::address_space_is_limited_when_asked,
        files::links_lead_nowhere,
        files::any_tree_can_be_removed,
        files::users_are_kept_apart,
        files::a_user_cannot_stop_the_process_that_handles_their_files,
        files::piped_output_survives_being_opened_again,
        files::output_that_cannot_be_stored_is_reported,
        files::the_policy_refuses_users_by_name,
        files::a_dir_under_another_owner_is_repaired,
        files::a_helper_runs_as_its_user_until_its_socket_closes,
        files::a_daemon_without_privilege_still_serves_users;
        both:
        lifecycle::stopping_ends_every_process,
        lifecycle::what_the_first_process_leaves_is_killed,
        lifecycle::a_killed_supervisor_takes_its_container_along,
        lifecycle::a_killed_daemon_leaves_nothing,
        lifecycle::an_exit_between_launchers_is_recorded,
        lifecycle::later_launchers_adopt_a_running_container,
        lifecycle::a_container_that_nobody_can_adopt_ends,
        lifecycle::usage_is_reported_while_running_and_at_the_end,
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
