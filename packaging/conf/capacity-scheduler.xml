<?xml version="1.0"?>
<!-- The queues; see the manual's queues.md. `mohair rmadmin -refreshQueues` applies a change. -->
<configuration>
  <property>
    <name>yarn.scheduler.capacity.root.queues</name>
    <value>default</value>
  </property>
  <property>
    <name>yarn.scheduler.capacity.root.default.capacity</name>
    <value>100</value>
  </property>

  <!-- Counts vcores and GPUs as well as memory. A change of this key needs a restart. -->
  <property>
    <name>yarn.scheduler.capacity.resource-calculator</name>
    <value>org.apache.hadoop.yarn.util.resource.DominantResourceCalculator</value>
  </property>

  <!-- ApplicationMasters may hold half of a queue. Hadoop's tenth lets a small cluster run one job at a time. -->
  <property>
    <name>yarn.scheduler.capacity.maximum-am-resource-percent</name>
    <value>0.5</value>
  </property>
</configuration>
