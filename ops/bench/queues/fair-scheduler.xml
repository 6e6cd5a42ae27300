<allocations>
  <queueMaxAMShareDefault>-1</queueMaxAMShareDefault>
  <queue name="default"/>
  <queue name="etl">
    <weight>2</weight>
    <queue name="day"><weight>3</weight></queue>
    <queue name="night"><schedulingPolicy>fifo</schedulingPolicy></queue>
  </queue>
  <queue name="adhoc">
    <minResources>2048 mb, 2 vcores</minResources>
    <maxResources>4096 mb, 4 vcores</maxResources>
    <maxRunningApps>10</maxRunningApps>
  </queue>
</allocations>
