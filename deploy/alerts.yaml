# Prometheus rules. They assume one scrape job for each federation, with every controller pod as a target.
groups:
- name: federate
  rules:
  - alert: FederateAbsent
    expr: absent(federate_leader)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No controller is being scraped.
      description: Check the controller's pods and the scrape job.
  - alert: FederateNoLeader
    expr: max by (job) (federate_leader) == 0
    # A handover takes at most 20 s.
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: No controller leads, so nothing is propagated or failed over.
      description: The Lease is on the hub. Check its API server and etcd.
  - alert: FederateNoStandby
    expr: count by (job) (federate_leader) < 2
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: Only one controller is running.
      description: Check the controller's pods.
  - alert: FederateHubOutOfStep
    expr: federate_hub_synced == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Controller {{ $labels.instance }} is not in step with the hub.
      description: Check its log, the hub's API server, and whether the certificates have expired.
  - alert: FederateMemberNotReady
    expr: max by (job, member) (federate_member_ready) == 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: Member {{ $labels.member }} is not ready.
      description: The Ready condition of its Cluster has the reason.
  - alert: FederateMemberWritesFailing
    # A refused write is retried ever more slowly, so the window is long, and `for` outlasts it.
    expr: sum by (job, member) (increase(federate_member_writes_total{result="error"}[10m])) > 0
    for: 20m
    labels: {severity: warning}
    annotations:
      summary: Writes to member {{ $labels.member }} keep failing.
      description: "`federate status` shows the objects and the reasons."
  - alert: FederateFailover
    # `increase` misses the first count of a series that is new.
    expr: |
      sum by (job, member) (
        increase(federate_failovers_total[10m]) > 0
        or (federate_failovers_total > 0 unless last_over_time(federate_failovers_total[1h] offset 10m))
      )
    labels: {severity: info}
    annotations:
      summary: Replicas of member {{ $labels.member }} were replaced elsewhere.
      description: Check that the other members have room for them.
  - alert: FederatePropagationSlow
    expr: histogram_quantile(0.9, sum by (job, le) (rate(federate_propagation_seconds_bucket[10m]))) > 5
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: A tenth of changes take over 5 s to reach members.
      description: Look for a slow member, or a controller that is short of CPU.
  - alert: FederateQueueBacklog
    # Scheduled retries count too, so a short queue is normal.
    expr: federate_queue_depth > 1000 and on (job, instance) federate_leader == 1
    for: 30m
    labels: {severity: warning}
    annotations:
      summary: Over 1,000 objects have been waiting for half an hour.
      description: "`federate status` shows whether they are being retried."
  - alert: FederateDNSErrors
    expr: sum by (job) (increase(federate_dns_errors_total[5m])) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: DNS changes keep failing, so names may lead to unhealthy members.
      description: The leader's log has the provider's answer.
  - alert: FederateReleaseFailed
    expr: max by (job, phase) (federate_releases{phase=~"Halted|RolledBack"}) > 0
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: A release is {{ $labels.phase }}, so members do not run what the hub says.
      description: "`federate rollout status --all-namespaces` says why. Apply a fix, or the earlier version."
# For a hub that the chart runs. The operator's pod must be scraped too.
- name: federate-chart
  rules:
  - alert: FederateOperatorFailing
    expr: federate_operator_ready == 0 or absent(federate_operator_ready)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: The chart's operator is failing or is not scraped, so certificates may not be renewed.
      description: Check its pod, its log and the scrape job.
  - alert: FederateCertificateExpiring
    # Renewal is due with a third of the life left.
    expr: |
      federate_certificate_expiry_timestamp_seconds - time()
      < (federate_certificate_expiry_timestamp_seconds - federate_certificate_start_timestamp_seconds) / 6
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.key }} in the Secret {{ $labels.secret }} has not been renewed, and the hub stops when it expires."
      description: Check whoever issues it. If the key is ca.crt, replace the authority.
  - alert: FederateEtcdMemberDown
    expr: federate_etcd_member_up == 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: etcd at {{ $labels.member }} does not answer or has no leader.
      description: Check the logs of its pod, the init container's too.
  - alert: FederateEtcdFilling
    expr: federate_etcd_quota_used_ratio > 0.8
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: etcd at {{ $labels.member }} uses over 80% of its quota. Once it is full, the hub takes no writes.
      description: Delete objects, or raise --quota-backend-bytes in etcd.extraArgs.
