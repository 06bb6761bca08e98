//! Finds settings that are each valid, but together do not do what their author expects.

use mohair_model::{GPU, MEMORY, MILLI, Origin, Source, VCORES};
use mohair_scheduler::policy::Policy;

use crate::conf::Conf;
use crate::finding::{Finding, Findings, Severity, whole_file};
use crate::policy::{CAPACITY_FILE, FAIR_FILE, SCHEDULER_CLASS, SchedulerKind, scheduler_kind};
use crate::racks::{MAPPING_CLASS, Racks};
use crate::resources::{NODE_AMOUNT, declared_node_resources};
use crate::spelling::nearest;
use crate::text_file::TextFile;
use crate::{keys, services};

const NODE_MEMORY: &str = "yarn.nodemanager.resource.memory-mb";
const NODE_VCORES: &str = "yarn.nodemanager.resource.cpu-vcores";

pub(super) fn check(conf: &Conf, policy: &Policy, findings: &mut Findings) {
    racks(conf, findings);
    findings.keep(declared_node_resources(conf, &policy.types));
    undeclared_types(conf, policy, findings);
    node_size(conf, policy, findings);
    enforcement(conf, findings);
    plugins(conf, policy, findings);
    services::check(conf, findings);
    crate::managers::check(conf, findings);
    unused_queue_file(conf, findings);
    keys_in_job_files(conf, findings);
}

fn racks(conf: &Conf, findings: &mut Findings) {
    let Some(racks) = findings.keep(Racks::from_conf(conf)) else { return };
    let is_custom =
        conf.class(MAPPING_CLASS).is_ok_and(|class| !class.value.starts_with("ScriptBasedMapping"));
    let keys = ["net.topology.table.file.name"].into_iter().chain(is_custom.then_some(MAPPING_CLASS));
    if let Some(key) = keys.into_iter().find(|key| racks.is_one_rack() && conf.is_set(key)) {
        let fix =
            format!("name a script, or a table with org.apache.hadoop.net.TableMapping in {MAPPING_CLASS}");
        findings.push(Finding::warning(
            &conf.origin(key),
            "this has no effect: every host is in one rack",
            fix,
        ));
    }
}

fn undeclared_types(conf: &Conf, policy: &Policy, findings: &mut Findings) {
    let on_nodes = conf.keys_under(NODE_AMOUNT).into_iter().map(|key| (key, &key[NODE_AMOUNT.len()..]));
    let described =
        conf.keys_under("yarn.resource-types.").into_iter().filter(|key| keys::find(key).is_some());
    let described = described
        .filter_map(|key| Some((key, key.strip_prefix("yarn.resource-types.")?.rsplit_once('.')?.0)));
    for (key, name) in on_nodes.chain(described).filter(|(_, name)| policy.types.index_of(name).is_none()) {
        let fix = match nearest(name, policy.types.iter().map(|(_, kind)| kind.name())) {
            Some(declared) => format!("did you mean {declared}?"),
            None => "list it in yarn.resource-types".to_owned(),
        };
        findings.push(Finding::warning(
            &conf.origin(key),
            "this is ignored, because the type is not declared",
            fix,
        ));
    }
}

fn node_size(conf: &Conf, policy: &Policy, findings: &mut Findings) {
    for (index, key) in [(MEMORY, NODE_MEMORY), (VCORES, NODE_VCORES)] {
        let Some(size) = findings.keep(conf.get::<i64>(key)).filter(|size| size.value >= 0) else { continue };
        let Some(maximum) = policy.sizing.maximum.get(&index) else { continue };
        let kind = &policy.types[index];
        let offered = size.value.saturating_mul(kind.scale());
        let least = policy.sizing.minimum.get(index);
        if offered < least {
            let problem =
                format!("the node has no room for the smallest container, of {}", kind.describe(least));
            findings.push(Finding::warning(
                &size.origin,
                problem,
                "raise it, or lower the minimum allocation",
            ));
        } else if index == VCORES && maximum.value == 32 * MILLI && offered < maximum.value {
            let problem =
                format!("32 was Hadoop 2's default, and this node has only {}", kind.describe(offered));
            findings.push(Finding::warning(
                &maximum.origin,
                problem,
                "set it to the vcores of the largest node",
            ));
        } else if index == VCORES && maximum.origin.source == Source::Default && offered > maximum.value {
            let problem = format!(
                "no container can have more than {}, though older guides say 32",
                kind.describe(maximum.value)
            );
            findings.push(Finding::note(
                &size.origin,
                problem,
                format!("to allow more, set {}", maximum.origin.key),
            ));
        }
    }
}

fn enforcement(conf: &Conf, findings: &mut Findings) {
    let checked = conf.flag("yarn.nodemanager.pmem-check-enabled");
    if !checked.value && !conf.flag("yarn.nodemanager.resource.memory.enabled").value {
        let problem = "this lifts each container's memory limit, so one can starve the others; only their total stays capped";
        findings.push(Finding::warning(
            &checked.origin,
            problem,
            "remove it: page cache and address space never count",
        ));
    }
    let mount = conf.flag("yarn.nodemanager.linux-container-executor.cgroups.mount");
    if mount.value {
        let problem = "guides call true the default, but it is false, and controllers that are mounted are used as they are";
        findings.push(Finding::note(
            &mount.origin,
            problem,
            "remove it unless the machine mounts no cgroups itself",
        ));
    }
    let ycus = conf.origin("yarn.nodemanager.resource.cpu-ycus-per-core");
    if ycus.source != Source::Default {
        let problem = "Hadoop never shipped YARN Compute Units, so only Mohair reads this";
        findings.push(Finding::note(&ycus, problem, "ask for them with the tag mohair.ycus"));
    }
}

fn plugins(conf: &Conf, policy: &Policy, findings: &mut Findings) {
    let Some(plugins) = findings.keep(conf.list("yarn.nodemanager.resource-plugins")) else { return };
    for name in plugins.value.iter().filter(|name| *name != GPU) {
        let problem = format!("the plugin {name:?} is not supported");
        findings.push(Finding::warning(&plugins.origin, problem, format!("list only {GPU}")));
    }
    if plugins.value.iter().any(|name| name == GPU) {
        return;
    }
    let amount = format!("{NODE_AMOUNT}{GPU}");
    let amount = (policy.types.gpu().is_some() && conf.is_set(&amount)).then_some(amount.as_str());
    if let Some(key) =
        conf.keys_under("yarn.nodemanager.resource-plugins.gpu.").into_iter().chain(amount).next()
    {
        let problem = "the GPU plugin is off, so no GPU is found, assigned or isolated";
        let fix = format!("set {} to {GPU}", plugins.origin.key);
        findings.push(Finding::warning(&conf.origin(key), problem, fix));
    }
}

fn unused_queue_file(conf: &Conf, findings: &mut Findings) {
    // Every Hadoop ships a capacity-scheduler.xml, so an unused one is only a note. An allocation file was
    // written on purpose.
    let (name, severity) = match scheduler_kind(conf) {
        Ok(SchedulerKind::Fair) => (CAPACITY_FILE, Severity::Note),
        Ok(_) => (FAIR_FILE, Severity::Warning),
        Err(_) => return,
    };
    if let Some(path) = conf.dir().map(|dir| dir.join(name)).filter(|path| path.exists()) {
        let problem = "this file is not read, because another scheduler is in use";
        findings.push(
            Finding::at(whole_file(&path), problem, format!("remove it, or change {SCHEDULER_CLASS}"))
                .with_severity(severity),
        );
    }
}

/// Finds daemon keys in jobs' files. Some guides say to set the node's size in a job, to limit that job on
/// each node.
fn keys_in_job_files(conf: &Conf, findings: &mut Findings) {
    let Some(dir) = conf.dir() else { return };
    let mapred = conf.with_file("mapred-site.xml");
    let daemons_keys =
        ["yarn.nodemanager.", "yarn.scheduler."].into_iter().flat_map(|prefix| mapred.keys_under(prefix));
    let mut origins: Vec<_> = daemons_keys
        .filter(|key| mapred.origin(key) != conf.origin(key))
        .map(|key| mapred.origin(key))
        .collect();
    if let Ok(Some(spark)) = TextFile::read(&dir.join("spark-defaults.conf")) {
        let keys =
            spark.lines().filter_map(|(line, text)| Some((line, text.split(['=', ' ', '\t']).next()?)));
        let misplaced = keys.filter(|(_, key)| key.contains("yarn.nodemanager.resource."));
        origins.extend(misplaced.map(|(line, key)| Origin { key: key.into(), source: spark.source(line) }));
    }
    for origin in origins {
        let fix = match origin.key.contains("yarn.nodemanager.resource.") {
            true => {
                "move it to yarn-site.xml; to limit one job on each node, use the tag mohair.node-limit.memory-mb"
            }
            false => "move it to yarn-site.xml",
        };
        findings.push(Finding::warning(
            &origin,
            "this does nothing in a job's configuration: only the daemons read it",
            fix,
        ));
    }
}
