<?xml version="1.0"?>
<allocations>
  <defaultQueueSchedulingPolicy>drf</defaultQueueSchedulingPolicy>
  <userMaxAppsDefault>5</userMaxAppsDefault>
  <queue name="research">
    <weight> 2.0 </weight>
    <minResources>6144 mb, 3 vcores</minResources>
    <maxResources>40% memory, 25% cpu</maxResources>
    <fairSharePreemptionTimeout>30</fairSharePreemptionTimeout>
    <queue name="batch">
      <schedulingPolicy>fifo</schedulingPolicy>
      <maxRunningApps>10</maxRunningApps>
      <maxAMShare>0.1</maxAMShare>
      <reservation/>
    </queue>
  </queue>
  <!-- One queue for each member of a group, made on demand. -->
  <pool name="staff" type="parent">
    <maxChildResources>memory-mb=4096, vcores=2</maxChildResources>
    <allowPreemptionFrom>false</allowPreemptionFrom>
  </pool>
  <user name="ana"><maxRunningApps>20</maxRunningApps></user>
  <queuePlacementPolicy>
    <rule name="specified" create="false"/>
    <rule name="nestedUserQueue"><rule name="secondaryGroupExistingQueue"/></rule>
    <rule name="default" queue="research.batch"/>
  </queuePlacementPolicy>
</allocations>
