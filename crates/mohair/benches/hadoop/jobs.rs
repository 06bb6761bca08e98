//! Whole jobs on one node, from the start of the client to its end.

use std::fs;
use std::process::Command;

use crate::Size;
use crate::cluster::{Cluster, Side, clients, repository};
use crate::launch::ONE_NODE_TUNING;
use crate::processes::{self, cpu_seconds, machine_cpu_seconds};
use crate::support::{Outcome, wait_for};
use crate::table::{Better, Samples, Sides};

/// For the jobs' own JVMs, on every side: they are short-lived.
const QUICK_START: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC";
const TEXT: &str = "to be or not to be";

/// Runs it, and checks its result.
type Job = fn(&Cluster, Size) -> Outcome<()>;

const JOBS: [(&str, Job); 3] =
    [("Spark, two executors", spark), ("MapReduce word count", word_count), ("DistributedShell", shell)];

#[derive(Debug)]
struct Cost {
    seconds: f64,
    cpu_of_daemons: f64,
    cpu_of_the_rest: f64,
}

pub fn whole_jobs(size: Size) -> Outcome<()> {
    // Hadoop's defaults differ from the tuned only in their settings, which the other parts try.
    let costs = Sides::take_turns(&Side::ALL[..size.pick(3, 2)], size.pick(5, 1), |side| {
        let cluster = start(side)?;
        if size == Size::Full {
            // Warms Hadoop's JVMs.
            shell(&cluster, size)?;
        }
        JOBS.into_iter().map(|(_, job)| cost(&cluster, job, size)).collect::<Outcome<Vec<_>>>()
    })?;
    for (index, (name, _)) in JOBS.into_iter().enumerate() {
        let print = |measure: &str, better, value: fn(&Cost) -> f64| {
            costs.print(measure, better, |rounds| Samples::of(rounds, |jobs| value(&jobs[index])));
        };
        print(&format!("{name}: seconds"), Some(Better::Lower), |it| it.seconds);
        print("... CPU seconds in the daemons", None, |it| it.cpu_of_daemons);
        print("... CPU seconds in the job's JVMs and all else", None, |it| it.cpu_of_the_rest);
    }
    Ok(())
}

fn start(side: Side) -> Outcome<Cluster> {
    let jars = format!("{}/*", clients().join("mapreduce").display());
    let class_path = format!("$HADOOP_CONF_DIR,{jars},{}", jar("hadoop", "jersey-client")?.display());
    let settings = [
        ("yarn.nodemanager.resource.memory-mb", "16384"),
        ("yarn.nodemanager.resource.cpu-vcores", "64"),
        ("yarn.scheduler.minimum-allocation-mb", "256"),
        ("yarn.nodemanager.vmem-check-enabled", "false"),
        ("yarn.nodemanager.aux-services", "mapreduce_shuffle"),
        ("yarn.application.classpath", &class_path),
    ];
    let cluster = Cluster::new(side, &settings, ONE_NODE_TUNING)?;
    let jvm = format!("-Xmx400m {QUICK_START}");
    let staging = cluster.site.path().join("staging").display().to_string();
    let mapreduce = [
        ("mapreduce.framework.name", "yarn"),
        ("mapreduce.application.classpath", &jars),
        ("mapreduce.jobhistory.address", ""),
        ("yarn.app.mapreduce.am.staging-dir", &staging),
        ("yarn.app.mapreduce.am.command-opts", &jvm),
        ("mapreduce.map.java.opts", &jvm),
        ("mapreduce.reduce.java.opts", &jvm),
        ("mapreduce.client.completion.pollinterval", "100"),
        ("yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms", "100"),
    ];
    cluster.site.write("mapred-site.xml", &mapreduce)?;
    fs::write(cluster.site.path().join("words.txt"), TEXT)?;
    processes::output(cluster.site.command("tar").args(["czf", "corpus.tar.gz", "words.txt"]))?;
    cluster.with_manager_and_node()
}

fn cost(cluster: &Cluster, job: Job, size: Size) -> Outcome<Cost> {
    // The master of the job before may linger, and then its helpers.
    wait_for("an idle node", || Ok((cluster.containers()? == 0).then_some(())))?;
    let (daemons, start) = (cluster.lasting_pids(), std::time::Instant::now());
    let (daemons_before, machine_before) = (cpu_seconds(&daemons)?, machine_cpu_seconds()?);
    job(cluster, size)?;
    let (seconds, cpu_of_daemons) = (start.elapsed().as_secs_f64(), cpu_seconds(&daemons)? - daemons_before);
    Ok(Cost {
        seconds,
        cpu_of_daemons,
        cpu_of_the_rest: machine_cpu_seconds()? - machine_before - cpu_of_daemons,
    })
}

fn spark(cluster: &Cluster, _: Size) -> Outcome<()> {
    let (home, folder) = (clients().join("python/pyspark"), cluster.site.path());
    let mut submit = cluster.site.command(home.join("bin/spark-submit"));
    submit.env("SPARK_HOME", &home).args(["--master", "yarn", "--driver-java-options", QUICK_START]);
    for setting in [
        format!("spark.yarn.jars=local:{}/jars/*", home.display()),
        format!("spark.yarn.stagingDir=file://{}/staging", folder.display()),
        format!("spark.executor.extraJavaOptions={QUICK_START}"),
        format!("spark.yarn.am.extraJavaOptions={QUICK_START}"),
        "spark.scheduler.minRegisteredResourcesRatio=1".to_owned(),
        "spark.ui.enabled=false".to_owned(),
    ] {
        submit.arg("--conf").arg(setting);
    }
    submit.args(["--num-executors", "2", "--archives", "corpus.tar.gz#corpus"]);
    processes::output(submit.arg(repository().join("tests/clients/word_count.py")).arg("answer.json"))?;
    let answer: serde_json::Value = serde_json::from_slice(&fs::read(folder.join("answer.json"))?)?;
    fs::remove_file(folder.join("answer.json"))?;
    expect(answer["counts"].to_string(), r#"{"be":16,"not":8,"or":8,"to":16}"#)
}

fn word_count(cluster: &Cluster, _: Size) -> Outcome<()> {
    let mut hadoop = client(cluster, "mapreduce", "util.RunJar");
    processes::output(hadoop.arg(jar("examples", "examples")?).args(["wordcount", "words.txt", "counts"]))?;
    let counts = fs::read_to_string(cluster.site.path().join("counts/part-r-00000"))?;
    fs::remove_dir_all(cluster.site.path().join("counts"))?;
    expect(counts, "be\t2\nnot\t1\nor\t1\nto\t2\n")
}

fn shell(cluster: &Cluster, size: Size) -> Outcome<()> {
    let (marks, count) = (cluster.site.path().join("marks"), size.pick("50", "2"));
    let mut shell = client(cluster, "hadoop", "yarn.applications.distributedshell.Client");
    shell.arg("-jar").arg(jar("hadoop", "distributedshell")?);
    shell.args(["-num_containers", count, "-container_memory", "256", "-master_memory", "512"]);
    processes::output(shell.arg("-shell_command").arg(format!("mktemp {}.XXXXXXXX", marks.display())))?;
    let files = fs::read_dir(cluster.site.path())?.flatten().map(|entry| entry.path());
    let removed = files.filter(|file| file.with_extension("") == marks && fs::remove_file(file).is_ok());
    expect(removed.count().to_string(), count)
}

fn client(cluster: &Cluster, jars: &str, class: &str) -> Command {
    let mut java = cluster.java(jars);
    java.args(QUICK_START.split(' ')).arg(format!("-Duser.home={}", cluster.site.path().display()));
    java.arg(format!("org.apache.hadoop.{class}"));
    java
}

fn jar(folder: &str, part_of_name: &str) -> Outcome<std::path::PathBuf> {
    let mut jars = fs::read_dir(clients().join(folder))?.flatten();
    let jar = jars.find(|jar| jar.file_name().to_string_lossy().contains(part_of_name));
    Ok(jar.ok_or_else(|| format!("there is no {part_of_name} jar"))?.path())
}

fn expect(found: String, wanted: &str) -> Outcome<()> {
    if found == wanted { Ok(()) } else { Err(format!("the job gave {found:?}, not {wanted:?}").into()) }
}
