# yaml-language-server: $schema=../docs/schemas/site.json
# A campus cluster with OpenShift AI. docs/site-file.md lists every key.
version: 1
name: campus-test
context: campus-test
namespace: gpuproof

tolerations:
  - key: nvidia.com/gpu.product
    operator: Exists
    effect: NoSchedule

inventory:
  - product: NVIDIA-A100-SXM4-40GB-MIG-1g.5gb
    nodes: [gpu-1, gpu-2, gpu-3, gpu-4, gpu-5, gpu-6, gpu-7, gpu-8]
    resources:
      nvidia.com/gpu: 28

gpus:
  operator: true
  drivers: ["580"]

notebooks:
  images: [pytorch]
  memory: 8Gi

scale:
  notebooks: 200
  pods: 200
  claim:
    profile: 1g.5gb
  ready_p90: 8m
  phase_limits:
    cold_pull:
      max: 5m

perf:
  baselines: baselines.yaml

monitoring:
  prometheus:
    url: https://thanos-querier.apps.campus.example
    cluster_token: true
  alertmanager:
    url: https://alertmanager-main.apps.campus.example
    cluster_token: true
  idle_alert: GPUIdle
  notify_receivers: true

timeouts:
  ready: 20m
