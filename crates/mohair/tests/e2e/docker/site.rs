//! What a site's `admin-env`, and the daemon's own environment, do to every container.

use std::fs;
use std::process::Command;

use mohair_client::proto::{ApplicationSubmissionContext, ContainerLaunchContext, MohairExec, Resource};

use super::VARIABLE;
use crate::support::docker::{Docker, IMAGE};
use crate::support::{Cluster, Run, mohair, public_dir};

fn run_with_admin_env(admin_env: &str, flags: &str, script: &str) -> Command {
    let mut run = mohair();
    run.args(["run", &format!("-Dyarn.nodemanager.admin-env={admin_env}")]);
    run.args(flags.split_whitespace()).args(["--", "sh", "-c", script]);
    run
}

#[test]
fn a_site_that_forces_docker_gets_it_whatever_the_job_asks() {
    let Some(docker) = Docker::start() else { return };
    let forced = format!(
        "YARN_CONTAINER_RUNTIME_TYPE=docker,YARN_CONTAINER_RUNTIME_DOCKER_IMAGE={IMAGE},\
         YARN_CONTAINER_RUNTIME_DOCKER_TMPFS_MOUNTS=/site"
    );
    let run = |flags: &str, script: &str| {
        let mut run = run_with_admin_env(&forced, flags, script);
        run.env("DOCKER_HOST", docker.host());
        run
    };
    for flags in ["", "--env YARN_CONTAINER_RUNTIME_TYPE=default", &format!("--docker {IMAGE}")] {
        assert_eq!(run(flags, "ls -d /in-image /site").finish().success(), "/in-image\n/site\n", "{flags}");
    }
    let own_mount = format!("{VARIABLE}TMPFS_MOUNTS=/job");
    assert_eq!(run(&own_mount, "ls -d /job /site").finish().success(), "/job\n/site\n");

    let switch = "YARN_CONTAINER_RUNTIME_DOCKER_RUN_OVERRIDE_DISABLE";
    let dir = |flags: &str| run(flags, "pwd -P").env(switch, "true").finish().success();
    assert_eq!(dir(""), "/\n");
    assert!(dir(&format!("--env {switch}=false")).contains("/container_"));
}

#[test]
fn only_the_master_of_a_detached_job_runs_outside_a_forced_docker() {
    let cluster = Cluster::up("-Dyarn.nodemanager.admin-env=YARN_CONTAINER_RUNTIME_TYPE=docker");
    cluster.run("--detach --name detached", "true").success();
    // The master has run, and has asked for a task. The task gets no further, since it names no image.
    cluster.wait_for_report(cluster.application_named("detached"), "its task's failure", |report| {
        report.diagnostics().contains("names no image")
            && report
                .current_application_attempt_id
                .as_ref()
                .is_some_and(|attempt| attempt.attempt_id == Some(1))
    });

    let argv = ["mohair", "--version"].map(Into::into).into();
    let exec = Some(MohairExec { argv, environment: Vec::new(), own_binary: Some(true) });
    let context = ApplicationSubmissionContext {
        am_container_spec: Some(ContainerLaunchContext { exec, ..Default::default() }),
        resource: Some(Resource { memory: Some(128), virtual_cores: Some(1), ..Default::default() }),
        ..Default::default()
    };
    let id = cluster.query(async |client| client.submit(context).await);
    cluster
        .wait_for_report(id, "a refusal", |report| report.diagnostics().contains("nothing outside Docker"));
}

#[test]
fn the_operators_values_see_the_jobs_variables_and_hadoops_markers() {
    let script = r#"echo $B; [ "$TMPDIR" = "$PWD/tmp" ] && touch "$TMPDIR/file" && echo $OWN"#;
    let mut run = run_with_admin_env("B=$A/b,TMPDIR={{PWD}}/tmp", "--env A=/job --env OWN={{PWD}}", script);
    assert_eq!(run.env("A", "/daemon").finish().success(), "/job/b\n{{PWD}}\n");
}

#[test]
fn hadoops_other_homes_follow_from_hadoop_home() {
    let home = public_dir();
    for part in ["common", "yarn"] {
        fs::create_dir_all(home.path().join("share/hadoop").join(part)).unwrap();
    }
    let mut run =
        run_with_admin_env("", "", "echo $HADOOP_COMMON_HOME ${HADOOP_HDFS_HOME-none} $HADOOP_YARN_HOME");
    let printed = run.env("HADOOP_HOME", home.path()).env("HADOOP_YARN_HOME", "/set").finish().success();
    assert_eq!(printed, format!("{} none /set\n", home.path().display()));
}
