//! Hadoop's and Spark's own programs, as `tests/clients/fetch` leaves them.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{repository, skip, unconfigured};

/// JVM options for a quick start, which matters more in a short test than running fast.
pub const QUICK_START: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC";

/// The directory of fetched programs, from which Java commands are built.
pub struct Clients(PathBuf);

impl Clients {
    /// Finds the programs, or skips the test and returns `None`.
    #[track_caller]
    pub fn find() -> Option<Self> {
        let dir = repository().join(".clients");
        if !dir.join("python").is_dir() {
            skip("the Java clients are missing; tests/run fetches them");
            return None;
        }
        Some(Self(dir))
    }

    pub fn hadoop_class_path(&self) -> String {
        format!("{}/hadoop/*", self.0.display())
    }

    /// `java`, with Hadoop's jars and `conf_dir` on its class path.
    pub fn java(&self, conf_dir: &Path) -> Command {
        java(format!("{}:{}", conf_dir.display(), self.hadoop_class_path()))
    }

    /// Like [`Clients::java`], with Hadoop's daemons too. Their jars come first, since they are shaded to
    /// match the client.
    pub fn java_with_servers(&self, conf_dir: &Path) -> Command {
        java(format!("{}:{}/servers/*:{}", conf_dir.display(), self.0.display(), self.hadoop_class_path()))
    }

    /// One of the classes behind Hadoop's `yarn` command, such as `ApplicationCLI`.
    pub fn yarn(&self, conf_dir: &Path, class: &str) -> Command {
        let mut java = self.java(conf_dir);
        java.arg(format!("org.apache.hadoop.yarn.client.cli.{class}"));
        java
    }

    pub fn distributed_shell_jar(&self) -> PathBuf {
        let jars = std::fs::read_dir(self.0.join("hadoop")).unwrap().map(|entry| entry.unwrap().path());
        jars.into_iter().find(|jar| jar.to_string_lossy().contains("distributedshell")).unwrap()
    }

    pub fn examples_jar(&self) -> PathBuf {
        std::fs::read_dir(self.dir("examples")).unwrap().next().unwrap().unwrap().path()
    }

    pub fn dir(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn spark_home(&self) -> PathBuf {
        self.0.join("python/pyspark")
    }
}

fn java(class_path: String) -> Command {
    let mut java = unconfigured("java");
    java.args(QUICK_START.split(' ')).args(["-cp", &class_path]);
    java.arg(format!("-Dlog4j.configuration=file:{}", program("log4j.properties").display()));
    java
}

/// One of our own small programs in `tests/clients`.
pub fn program(name: &str) -> PathBuf {
    repository().join("tests/clients").join(name)
}
