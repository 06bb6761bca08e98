//! A site's files, through all that `mohair check` does with them.

use std::fs;

use mohair_conf::keys::{self, Status};
use mohair_conf::{Conf, FAIR_FILE, HostLists, Racks, check_dir, to_xml};

use super::Reader;

pub const SITE: Reader =
    Reader { name: "site", read: |input| check("yarn-site.xml", &as_xml(input)), samples: site_files };
pub const CAPACITY: Reader = Reader {
    name: "capacity",
    read: |input| check("capacity-scheduler.xml", &as_xml(input)),
    samples: || CAPACITY_LINES.map(|lines| lines.replace('~', "yarn.scheduler.capacity.").into()).into(),
};
pub const FAIR: Reader =
    Reader { name: "fair", read: |input| check(FAIR_FILE, input), samples: || vec![FAIR_TEXT.into()] };
pub const EXECUTOR: Reader = Reader {
    name: "executor",
    read: |input| check("container-executor.cfg", input),
    samples: || vec![EXECUTOR_TEXT.into()],
};
/// A list is XML if its name says so, and here if it starts like XML.
pub const HOSTS: Reader = Reader {
    name: "hosts",
    read: |input| {
        let name = if input.starts_with(b"<") { "hosts.xml" } else { "hosts" };
        let read = |conf: &Conf| HostLists::read(conf).is_ok();
        with_file(name, input, "yarn.resourcemanager.nodes.exclude-path", read)
    },
    samples: || HOSTS_TEXTS.map(Vec::from).into(),
};
pub const RACKS: Reader = Reader {
    name: "racks",
    read: |input| {
        // An address, so that no name is looked up.
        let read = |conf: &Conf| Racks::from_conf(conf).and_then(|racks| racks.resolve(&["127.0.0.1"]));
        with_file("racks", input, "net.topology.table.file.name", |conf| {
            read(conf).is_ok_and(|it| it == ["/r1"])
        })
    },
    samples: || vec!["# host rack\n127.0.0.1 /r1\nn2.example\t/dc1/r2\r\n".into()],
};

/// Calls `read` with a configuration in which `key` names a file of `contents`.
fn with_file(name: &str, contents: &[u8], key: &str, read: impl FnOnce(&Conf) -> bool) -> bool {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(name);
    fs::write(&path, contents).unwrap();
    let settings = [(key, path.to_str().unwrap()), ("net.topology.node.switch.mapping.impl", "TableMapping")];
    read(&Conf::load(None, &settings.map(|(key, value)| (key.to_owned(), value.to_owned()))).unwrap())
}

fn check(name: &str, contents: &[u8]) -> bool {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join(name), contents).unwrap();
    let report = check_dir(Some(dir.path()), &[]);
    assert!(report.policy.is_some() || report.findings.has_errors(), "queues were refused without a reason");
    drop(report.findings.to_string());
    !report.findings.has_errors()
}

/// Random changes to XML seldom get past the parser, so lines of `key=value` stand for their XML.
fn as_xml(input: &[u8]) -> Vec<u8> {
    match str::from_utf8(input) {
        Ok(text) if !text.starts_with('<') => to_xml(text.lines().filter_map(|it| it.split_once('='))).into(),
        _ => input.to_vec(),
    }
}

fn site_files() -> Vec<Vec<u8>> {
    let in_effect = keys::all().iter().filter(|row| row.status == Status::InEffect);
    let plain = in_effect.filter(|row| !row.name.contains(['<', '[']));
    let lines: Vec<_> = plain.map(|row| format!("{}={}\n", row.name, row.default.unwrap_or("1"))).collect();
    lines.chunks(6).map(|chunk| chunk.concat().into()).chain([SITE_TEXT.into()]).collect()
}

const SITE_TEXT: &str = r#"<?xml version="1.0" encoding="ISO-8859-1"?>
<!DOCTYPE configuration [<!ENTITY host "rm.example"> <!ENTITY both "&host;:8032">]>
<configuration xmlns:xi="http://www.w3.org/2001/XInclude">
  <xi:include href="absent.xml"><xi:fallback><property name="a" value="${b}/${env.NONE:-c}"/></xi:fallback></xi:include>
  <property><name>yarn.resourcemanager.address</name><value>&both;</value><final>true</final></property>
  <property><name>yarn.resource-types</name><value>yarn.io/gpu,<!-- more --><![CDATA[disk]]></value></property>
  <property><name>yarn.resource-types.disk.units</name><value>Gi</value></property>
  <property><name>yarn.nodemanager.resource-type.disk</name><value>20G</value></property>
</configuration>"#;

const CAPACITY_LINES: [&str; 4] = [
    "~root.queues=a,b\n~root.a.capacity=40\n~root.b.capacity=60\n~root.a.maximum-capacity=80\n~root.b.queues=c\n\
     ~root.b.c.capacity=100\n~root.a.user-limit-factor=2.5\n~root.a.minimum-user-limit-percent=25\n\
     ~root.a.acl_submit_applications=ann ops\n~root.a.maximum-application-lifetime=60\n~root.a.ordering-policy=fair\n\
     ~queue-mappings=u:ann:a,g:ops:c,u:%user:%user\n~maximum-am-resource-percent=0.5\n~maximum-applications=100\n\
     ~root.a.acl_application_max_priority=[user=ann max_priority=3 default_priority=1]\n",
    "~root.queues=a,b\n~root.a.capacity=2w\n~root.b.capacity=1.5w\n~root.b.auto-queue-creation-v2.enabled=true\n\
     ~root.b.auto-queue-creation-v2.leaf-template.capacity=3w\n~root.a.maximum-allocation-mb=2048\n\
     ~root.a.user-settings.ann.weight=1.5\n~mapping-rule-format=json\n\
     ~mapping-rule-json={\"rules\":[{\"type\":\"user\",\"matches\":\"*\",\"policy\":\"user\",\"parentQueue\":\"root.b\"}]}\n",
    "~root.queues=a,b\n~root.a.capacity=[memory=4096,vcores=4]\n~root.b.capacity=[memory=1024,vcores=1]\n\
     ~root.a.maximum-capacity=[memory=8192,vcores=8]\n~root.a.maximum-allocation=memory-mb=1024,vcores=2\n\
     ~resource-calculator=org.apache.hadoop.yarn.util.resource.DominantResourceCalculator\n",
    "~root.queues=a\n~root.a.capacity=100\n~root.a.accessible-node-labels=x\n~root.accessible-node-labels.x.capacity=100\n\
     ~root.a.accessible-node-labels.x.capacity=100\n~root.a.auto-create-child-queue.enabled=true\n\
     ~root.a.leaf-queue-template.capacity=10\n~root.a.state=STOPPED\n~node-locality-delay=40\n",
];

const FAIR_TEXT: &str = r#"<allocations>
  <queue name="a" type="parent">
    <weight>2.5</weight><minResources>1024 mb, 1 vcores</minResources><maxResources>50% memory, 25% cpu</maxResources>
    <maxChildResources>memory-mb=4096, vcores=4</maxChildResources><maxRunningApps>5</maxRunningApps>
    <queue name="b"><maxAMShare>0.3</maxAMShare><schedulingPolicy>fifo</schedulingPolicy>
      <aclSubmitApps>ann ops</aclSubmitApps><minSharePreemptionTimeout>30</minSharePreemptionTimeout>
      <maxContainerAllocation>2048 mb, 2 vcores</maxContainerAllocation></queue>
  </queue>
  <user name="ann"><maxRunningApps>2</maxRunningApps></user>
  <queueMaxResourcesDefault>80%</queueMaxResourcesDefault><defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
  <defaultFairSharePreemptionThreshold>0.5</defaultFairSharePreemptionThreshold>
  <queuePlacementPolicy><rule name="specified" create="false"/>
    <rule name="nestedUserQueue"><rule name="default" queue="a"/></rule></queuePlacementPolicy>
</allocations>"#;

const HOSTS_TEXTS: [&str; 2] = [
    "# retired\nn1.example n2.example:45454\n10.1.2.3 # by address\n[::1]:8041\n",
    "<hosts><host><name>n1,n2</name><timeout>600</timeout></host><host><name>n3</name><timeout>-1</timeout></host></hosts>",
];

const EXECUTOR_TEXT: &str = "banned.users=yarn,bin # never\nmin.user.id=1000\nallowed.system.users=nobody\n\
    [docker]\nmodule.enabled=true\ndocker.trusted.registries=local\ndocker.allowed.rw-mounts=/data,/tmp\n\
    docker.allowed.capabilities=CHOWN\ndocker.allowed.networks=host\n[gpu]\nmodule.enabled=1\n\
    [cgroups]\nroot=/sys/fs/cgroup\nyarn-hierarchy=yarn\n";
