# 订单服务
spring:
  application:
    name: orders
elasticjob:
  regCenter:
    serverLists: zk1:2181,zk2:2181
    namespace: ${spring.application.name}-jobs
    sessionTimeoutMilliseconds: 8000
  jobs:
    closeUnpaid:
      elasticJobClass: com.example.orders.CloseUnpaidJob
      cron: 0/5 * * * * ?
      shardingTotalCount: 2
      shardingItemParameters: 0=北京,1=上海
      description: no
    nightly-export:
      elastic-job-type: SCRIPT
      cron: 0 0 10 * * ?
      time-zone: GMT+08:00
      sharding-total-count: 3
      job-parameter: 010
      failover: true
      props:
        script.command.line: echo "yesterday's orders"
        elasticpy.retries: 2
