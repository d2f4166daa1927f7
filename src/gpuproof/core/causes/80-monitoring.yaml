Monitoring:
  exporter-down:
    means: Prometheus has no GPU series from a node.
    next: check that dcgm-exporter runs there, and that Prometheus selects its ServiceMonitor
  no-pod-labels:
    means: A node's GPU series do not name the pod that holds the GPU.
    next: give dcgm-exporter the kubelet's socket and DCGM_EXPORTER_KUBERNETES, or KUBERNETES_ENABLE_DRA
  no-activity-metric:
    means: Prometheus has no usable reading of how busy a GPU is.
    next: have dcgm-exporter collect DCGM_FI_PROF_GR_ENGINE_ACTIVE, and read its log
  profiling-stuck:
    means: A busy GPU reads as idle.
    next: restart DCGM on the node
  load-misreported:
    means: NVML or Prometheus reports another load than the one that gpuproof applied.
    next: compare nvidia-smi with dcgm-exporter on the node, and restart whichever is wrong
  rule-not-loaded:
    means: Prometheus has not loaded the idle alert's rule.
    next: compare the PrometheusRule's labels with Prometheus' ruleSelector
  rule-unhealthy:
    means: Prometheus cannot evaluate the rule.
    next: correct its expression
  rule-matches-nothing:
    means: The rule's selectors match none of the idle pods' series.
    next: correct the selector; OpenShift pins a rule in a user project to that project, so use an AlertingRule
  rule-blind-to-mig:
    means: The rule needs a metric that MIG slices lack.
    next: slices have no GPU_UTIL; use DCGM_FI_PROF_GR_ENGINE_ACTIVE too, as gpuproof rules does
  alert-never-fires:
    means: The alert did not fire for an idle pod in the time that its rule needs.
    next: run the rule's expression by hand; it must cover this kind of device and keep the pod's name
  rule-fires-on-busy:
    means: The alert fires for a pod that keeps its GPU busy.
    next: correct the rule's metric or threshold
  alert-not-received:
    means: The alert fires in Prometheus, but does not reach Alertmanager.
    next: look at Prometheus' alerting configuration, and check monitoring.alertmanager
  alert-silenced:
    means: A silence, an inhibition or a time interval holds the alert back.
    next: end the silence, change the inhibition or the time interval, or run when it does not mute
  alert-unrouted:
    means: The alert is routed to a receiver that notifies nobody.
    next: give the receiver an integration, or route the alert to one that has
  alert-undelivered:
    means: The alert is routed, but no notification reached monitoring.delivery_log.
    next: read Alertmanager's log
  alert-never-resolves:
    means: The alert still fires after its pod was deleted.
    next: upgrade dcgm-exporter, or have the rule ask that the pod is running, as gpuproof rules does
  audit-wrong:
    means: The audit misjudged pods whose load is known.
    next: compare kube-state-metrics' and dcgm-exporter's series for the pod with what it did
