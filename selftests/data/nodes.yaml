# Made-up nodes of many kinds, in the form of `kubectl get nodes -o yaml`. Only the last two are faulty.
apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    annotations:
      alpha.kubernetes.io/provided-node-ip: 192.0.2.10
    creationTimestamp: "2026-01-05T09:00:00Z"
    labels:
      kubernetes.io/hostname: control-1
      node-role.kubernetes.io/control-plane: ""
    name: control-1
    resourceVersion: "81723"
  spec:
    podCIDR: 192.0.2.128/25
    taints:
    - effect: NoSchedule
      key: node-role.kubernetes.io/control-plane
  status:
    addresses:
    - address: 192.0.2.10
      type: InternalIP
    - address: control-1.campus.example
      type: InternalDNS
    allocatable:
      cpu: 7500m
      memory: 31708596Ki
      pods: "110"
    capacity:
      cpu: "8"
      memory: 32859572Ki
      pods: "110"
    conditions:
    - message: kubelet at 192.0.2.10 is posting ready status
      reason: KubeletReady
      status: "True"
      type: Ready
    daemonEndpoints:
      kubeletEndpoint:
        Port: 10250
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      cloud.google.com/gke-accelerator: nvidia-l4
      cloud.google.com/gke-gpu-sharing-strategy: time-sharing
      cloud.google.com/gke-max-shared-clients-per-gpu: "4"
    name: gke-shared
  spec:
    taints:
    - effect: NoSchedule
      key: nvidia.com/gpu
      value: present
  status:
    capacity:
      cpu: "16"
      memory: 64Gi
      nvidia.com/gpu: "4"
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      cloud.google.com/gke-accelerator: nvidia-tesla-t4
      cloud.google.com/gke-gpu-sharing-strategy: mps
      cloud.google.com/gke-max-shared-clients-per-gpu: "2"
    name: gke-mps
  spec: {}
  status:
    capacity:
      nvidia.com/gpu: "2"
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      karpenter.k8s.aws/instance-gpu-count: "1"
      karpenter.k8s.aws/instance-gpu-manufacturer: nvidia
      karpenter.k8s.aws/instance-gpu-name: a10g
      node.kubernetes.io/instance-type: g5.4xlarge
    name: eks-tripled
  spec: {}
  status:
    capacity:
      nvidia.com/gpu: "3"
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      nvidia.com/cuda.driver-version.full: 580.95.05
      nvidia.com/gpu.compute.major: "12"
      nvidia.com/gpu.compute.minor: "1"
      nvidia.com/gpu.count: "1"
      nvidia.com/gpu.present: "true"
      nvidia.com/gpu.product: NVIDIA-GB10
      nvidia.com/gpu.replicas: "1"
      nvidia.com/mig.strategy: single
    name: spark
  spec: {}
  status:
    capacity:
      nvidia.com/gpu: "1"
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      amd.com/gpu.product-name: AMD_Instinct_MI300X_OAM
      feature.node.kubernetes.io/amd-gpu: "true"
    name: instinct
  spec: {}
  status:
    capacity:
      amd.com/gpu: "8"
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      nvidia.com/cuda.driver-version.full: 580.95.05
      nvidia.com/gpu.count: "0"
      nvidia.com/gpu.memory: "0"
      nvidia.com/gpu.present: "true"
      nvidia.com/gpu.product: NVIDIA-H100-NVL-MIG-INVALID
      nvidia.com/gpu.replicas: "0"
      nvidia.com/mig.config: all-balanced
      nvidia.com/mig.config.state: success
      nvidia.com/mig.strategy: single
    name: miscut
  spec: {}
  status:
    capacity:
      nvidia.com/gpu: "0"
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      nvidia.com/cuda.driver-version.full: 580.95.05
      nvidia.com/gpu.count: "1"
      nvidia.com/gpu.memory: "40960"
      nvidia.com/gpu.present: "true"
      nvidia.com/gpu.product: NVIDIA-A100-PCIE-40GB
      nvidia.com/mig-3g.20gb.count: "2"
      nvidia.com/mig.config: halves
      nvidia.com/mig.config.state: success
      nvidia.com/mig.strategy: mixed
    name: phantom
  spec: {}
  status:
    capacity:
      nvidia.com/gpu: "1"
      nvidia.com/mig-3g.20gb: "2"
kind: List
metadata:
  resourceVersion: ""
