//! The binary as `bin/yarn` of a Hadoop installation.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::java::{Clients, QUICK_START};
use crate::support::{Cluster, Run, public_dir, repository, unconfigured};

#[test]
fn linked_as_yarn_it_runs_jars_with_the_sites_java_and_hadoop() {
    let Some(_) = Clients::find() else { return };
    let cluster = Cluster::up("");
    let home = public_dir();
    let at_home = |path: &str| home.path().join(path);
    for dir in ["bin", "share/hadoop/yarn/lib"] {
        fs::create_dir_all(at_home(dir)).unwrap();
    }
    fs::write(at_home("bin/hadoop"), "").unwrap();
    symlink(env!("CARGO_BIN_EXE_mohair"), at_home("bin/yarn")).unwrap();
    symlink(repository().join(".clients/hadoop"), at_home("share/hadoop/common")).unwrap();
    let script =
        format!("echo chatter\nHADOOP_CLASSPATH=/extra/a.jar\nexport HADOOP_CLIENT_OPTS='{QUICK_START}'");
    fs::write(cluster.conf_dir().join("hadoop-env.sh"), script).unwrap();
    let yarn = |args: &[&str]| -> Command {
        let mut yarn = unconfigured(at_home("bin/yarn"));
        yarn.arg("--config").arg(cluster.conf_dir()).args(args);
        yarn
    };

    assert!(yarn(&["version"]).finish().success().starts_with("Hadoop 3.5.0\n"));
    let conf = cluster.conf_dir().display();
    let share = at_home("share/hadoop").canonicalize().unwrap();
    let expected = format!("{conf}:{0}/common/*:{0}/yarn/lib/*:{0}/yarn/*:/extra/a.jar\n", share.display());
    assert_eq!(yarn(&["classpath"]).finish().success(), expected);

    // The jar is empty: the class comes from the class path, and finds the cluster through it.
    let jar = at_home("empty.jar");
    fs::write(&jar, [&b"PK\x05\x06"[..], &[0; 18]].concat()).unwrap();
    let node_command = ["jar", jar.to_str().unwrap(), "org.apache.hadoop.yarn.client.cli.NodeCLI", "-list"];
    assert_eq!(yarn(&node_command).finish().success(), yarn(&["node", "-list"]).finish().success());
    yarn(&node_command).env("JAVA_HOME", "/nowhere").finish().failure(&["/nowhere/bin/java", "JAVA_HOME"]);
    cluster
        .mohair(&["classpath"])
        .env("PATH", "")
        .env("HADOOP_CONF_DIR", home.path())
        .finish()
        .failure(&["HADOOP_HOME"]);
}
