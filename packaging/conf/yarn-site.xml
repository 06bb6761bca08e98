<?xml version="1.0"?>
<!-- After a change, run `mohair check /etc/mohair`. The manual's settings.md lists every key. -->
<configuration>
  <!-- On loopback, only this machine's users can run jobs. Read the manual's security.md before naming a host. -->
  <property>
    <name>yarn.resourcemanager.hostname</name>
    <value>127.0.0.1</value>
  </property>

  <!-- The node gives up root, and containers run as a user that can read neither daemon's state. -->
  <property>
    <name>mohair.node.user</name>
    <value>mohair</value>
  </property>
  <property>
    <name>yarn.nodemanager.container-executor.class</name>
    <value>org.apache.hadoop.yarn.server.nodemanager.LinuxContainerExecutor</value>
  </property>
  <property>
    <name>yarn.nodemanager.linux-container-executor.nonsecure-mode.local-user</name>
    <value>mohair-job</value>
  </property>

  <!-- Folders that survive a reboot. -->
  <property>
    <name>mohair.resourcemanager.state-dir</name>
    <value>/var/lib/mohair/resourcemanager</value>
  </property>
  <property>
    <name>yarn.nodemanager.recovery.dir</name>
    <value>/var/lib/mohair/nodemanager</value>
  </property>
  <property>
    <name>yarn.nodemanager.local-dirs</name>
    <value>/var/lib/mohair/local</value>
  </property>
  <property>
    <name>yarn.nodemanager.log-dirs</name>
    <value>/var/log/mohair</value>
  </property>

  <!-- Memory is granted in steps of 128 MB, and a container may be as large as a node. -->
  <property>
    <name>yarn.scheduler.minimum-allocation-mb</name>
    <value>128</value>
  </property>
  <property>
    <name>yarn.scheduler.maximum-allocation-mb</name>
    <value>16777216</value>
  </property>
  <property>
    <name>yarn.scheduler.maximum-allocation-vcores</name>
    <value>4096</value>
  </property>
</configuration>
