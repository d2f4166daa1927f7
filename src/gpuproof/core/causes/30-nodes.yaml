Nodes and devices:
  missing-gpu:
    means: A node does not offer what the site file's inventory lists for it.
    next: look at nvidia-smi and the device plugin on the node
    stated: true
  unlisted-node:
    means: A GPU node is not in the inventory.
    next: add it to 'inventory' or 'limits.exclude_nodes'
  operator-not-ready:
    means: The GPU Operator is not ready, or a GPU node lacks one of its pods.
    next: read the operator's log
  gpu-labels:
    means: A GPU node's labels are missing, or disagree with what it offers.
    next: look at GPU Feature Discovery and the operator on the node
  mig-layout:
    means: A node's MIG layout is not applied, or it offers more than its cards can hold.
    next: read the MIG manager's and the device plugin's logs, and apply the layout again
    stated: true
  driver-skew:
    means: A node runs another driver than the site file or most nodes.
    next: finish the driver's upgrade, or list both versions in gpus.drivers
    stated: true
  driver-too-old:
    means: The node's driver is too old for the image's CUDA.
    next: upgrade the driver, or use an image with an older CUDA
  driver-mismatch:
    means: The CUDA driver library in the container does not match the node's kernel driver.
    next: the CUDA driver library in the container does not match the node's kernel driver; reboot the node if its
      driver was upgraded, or keep the image's own libcuda (cuda-compat) off the library path
    stated: true
  cuda-init:
    means: CUDA cannot start in the pod, for a reason that gpuproof does not know.
    next: read CUDA's message; run nvidia-smi on the node, and look for Xid errors in its kernel log
    stated: true
  no-cuda:
    means: torch finds no CUDA device in a pod that claimed one.
    next: check the runtime class, the container toolkit, and that torch in the image is a CUDA build
    stated: true
  nvml-error:
    means: NVML fails inside a pod.
    next: run nvidia-smi on the node, and look at the container toolkit
    stated: true
  wrong-devices:
    means: A pod sees other devices, or fewer, than it claimed.
    next: look at the node's container toolkit and device plugin, and for what sets CUDA_VISIBLE_DEVICES
    stated: true
  no-fabric-manager:
    means: CUDA cannot start, because NVIDIA's fabric manager is not running.
    next: start NVIDIA's fabric manager on the node; it refuses to start unless its version is the driver's
  device-shared:
    means: Two pods got the same GPU or slice though it is not meant to be shared.
    next: look at the device plugin's configuration and the kubelet's device checkpoint
    stated: true
  claimless-access:
    means: A pod that claims no GPU can see one.
    next: have the container toolkit ignore NVIDIA_VISIBLE_DEVICES in unprivileged pods, or use CDI
    stated: true
  no-kernel-image:
    means: The image's torch was not built for this GPU model.
    next: use an image that was built for this GPU model
    stated: true
  mps-shm-hidden:
    means: Under MPS, a volume at /dev/shm hides the one through which CUDA reaches the MPS daemon.
    next: keep the notebook platform, or the webhook that adds that volume, from adding it to pods on MPS nodes
    stated: true
  small-shm:
    means: A notebook's /dev/shm is too small for a data loader.
    next: look for a policy that drops or caps the memory volume at /dev/shm
  wrong-results:
    means: A device computed a wrong answer.
    next: take the device out of service
    stated: true
  ecc-errors:
    means: A card reports uncorrectable ECC errors, or a pending or failed row remap.
    next: drain the node and reset or replace the GPU
    stated: true
  memory-held:
    means: Much of an unshared device's memory is in use before our pod uses any.
    next: run nvidia-smi on the node, and end the process that holds the memory or reset the GPU
    stated: true
  slow-gpu:
    means: A device is slower than its baseline, than similar devices, or than its model should be.
    next: compare the device's clocks, temperature and power with those of similar devices
    stated: true
  power-brake:
    means: A card is slowed by its power brake or another hardware slowdown.
    next: look at the node's power supplies and cables
    stated: true
  overheating:
    means: A card is too hot, or loses speed during the burn.
    next: look at the node's fans, airflow and inlet temperature
    stated: true
  pcie-degraded:
    means: A card's PCIe link is narrower or slower than its slot.
    next: reseat the card and its riser; if the host wires fewer lanes, name its model or node in perf.known_limits
    stated: true
  noisy-neighbour:
    means: A GPU or slice is slower while the ones beside it are busy.
    next: look at the power limit and cooling that they share, and check that slices are separate GPU instances
  slice-size:
    means: A MIG slice is slower than its number of multiprocessors should make it.
    next: look at the instances with nvidia-smi mig -lgi, and apply the node's MIG layout again
  slice-memory:
    means: A MIG slice has less memory than its name says, or can allocate more.
    next: look at the instances with nvidia-smi mig -lgi, and apply the node's MIG layout again
