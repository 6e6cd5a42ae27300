<configuration>
  <property><name>yarn.scheduler.capacity.root.queues</name><value>default</value></property>
  <property><name>yarn.scheduler.capacity.root.default.capacity</name><value>100</value></property>
  <!-- The default is 10,000, which the submissions would reach. -->
  <property><name>yarn.scheduler.capacity.maximum-applications</name><value>1000000</value></property>
</configuration>
