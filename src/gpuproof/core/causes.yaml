# Every cause that a check can name, by section of docs/causes.md. After a change, run: python docs/generate.py
#   means   what happened
#   next    what to try; a failure prints it, unless it knows something more exact
#   stated  a device or the API server said so outright, so no pause or outage of the runner can explain it
#   fails   false if the cluster is not at fault, so that the check is only not verified

Capacity and admission:
  too-few-slices:
    means: The cluster has too few of the claimed GPUs or MIG slices.
    next: add GPUs, cut them into more slices, or lower the class size
  no-gpus:
    means: No node offers a GPU.
    next: look at the GPU Operator and its device plugin
  untolerated-taint:
    means: A taint keeps the pods off the GPU nodes.
    next: add the taint to 'tolerations' if students may use these nodes
  node-lost:
    means: A GPU node is not Ready.
    next: look at the node and its kubelet
  node-cordoned:
    means: A GPU node is cordoned.
    next: uncordon the node, or wait for its maintenance to end
  unhealthy-devices:
    means: A node has fewer allocatable GPUs than its capacity.
    next: read the device plugin's log on these nodes
  node-full:
    means: The nodes run out of CPUs, memory or pod slots before they run out of GPUs.
    next: lower the cpu and memory that each pod asks for, or add nodes
  no-matching-node:
    means: No node has the labels that the pods' node selector and affinity ask for.
    next: compare the GPU nodes' labels with the node selector of the profile, the RuntimeClass and the namespace
  unschedulable:
    means: The scheduler finds no node, for a reason that gpuproof does not know.
    next: read the scheduler's message
  no-scale-up:
    means: The autoscaler will not or cannot add a node to a pool under `autoscaled`.
    next: read the autoscaler's event; compare the pool's labels, taints and maximum size, and the cloud's quota, with the
      site file
  slow-scale-up:
    means: No node of an autoscaled pool had come for a pod when timeouts.ready ran out.
    next: read the autoscaler's log, see whether the new node joined and offers its GPUs, or raise timeouts.ready
  gpu-quota:
    means: A ResourceQuota allows fewer GPUs than the class needs.
    next: raise the quota, or use a namespace that allows the whole class
    stated: true
  quota:
    means: A ResourceQuota on something other than GPUs is too small for the class.
    next: raise the quota; on OpenShift AI each notebook's login proxy counts too
    stated: true
  queue-too-small:
    means: Kueue's ClusterQueue allows less than the class needs, and cannot borrow.
    next: raise its nominalQuota, or use a queue that allows the whole class
    stated: true
  quota-incomplete:
    means: A ResourceQuota demands a request or limit that the pod does not set.
    next: give the namespace a LimitRange with defaults for what the quota demands
  limit-range:
    means: A LimitRange refuses the pod's size.
    next: widen the LimitRange, or lower the cpu and memory in the site file
    stated: true
  policy-denied:
    means: An admission policy or webhook refuses the pod.
    next: use what the policy allows, or change the policy
    stated: true
  security-refused:
    means: Pod Security or a security context constraint refuses the pod.
    next: set or remove run_as_user
  webhook-down:
    means: A mandatory admission webhook does not answer.
    next: look at the webhook's Service and pods
  create-refused:
    means: The API server refuses the object, for a reason that gpuproof does not know.
    next: read the API server's message
  no-notebooks:
    means: The cluster has no notebook platform.
    next: install OpenShift AI or Kubeflow, or set notebooks.platform to none
  unknown-image:
    means: The site file names an ImageStream or tag that the cluster lacks.
    next: correct notebooks.images, or notebooks.applications_namespace if the streams are elsewhere
  unknown-profile:
    means: The site file names an accelerator or hardware profile that is missing or disabled.
    next: correct notebooks.profile
  profile-not-applied:
    means: OpenShift AI does not add a hardware profile's tolerations or node selector to a notebook that names it.
    next: look at the webhook hardwareprofile-notebook-injector.opendatahub.io, which OpenShift AI's operator serves
    stated: true
  dra-claim-dropped:
    means: The cluster's Notebook CRD has no fields for DRA claims, so a notebook would start without its device.
    next: claim a device plugin's resource in scale.claim, or upgrade the platform; OpenShift AI has the fields from 2.25
    stated: true

Starting and running:
  no-pod:
    means: The notebook controller did not create or remove a notebook's pod.
    next: read the notebook controller's log
  slow-controller:
    means: OpenShift AI's notebook controller takes too long to unlock new notebooks.
    next: look at the notebook controller's log and CPU limit; it unlocks one notebook at a time
  volume-unbound:
    means: A notebook's PersistentVolumeClaim got no volume.
    next: look at the storage class and its provisioner
  volume-unreachable:
    means: A pod's volume is in a zone, or on a node, where no suitable GPU node can reach it.
    next: "use a storage class with volumeBindingMode: WaitForFirstConsumer, whose zones include the GPU nodes'"
    stated: true
  attach-limit:
    means: The nodes cannot attach any more volumes.
    next: spread the class over more nodes, or use storage without a limit for each node
  image-pull:
    means: A node cannot pull the image.
    next: check the image's name and the pull secret, and that the node can reach the registry
    stated: true
  slow-start:
    means: A pod was still pulling its image or starting when timeouts.ready ran out.
    next: pull the image ahead of time, or raise timeouts.ready
  device-admission:
    means: The kubelet cannot hand out a GPU that its node offers.
    next: read the device plugin's log on the node
    stated: true
  numa-rejected:
    means: The kubelet refuses a pod whose CPUs, memory and GPUs it cannot take from one NUMA node.
    next: relax the Topology Manager's policy on the node, or claim no more GPUs, CPUs and memory than one socket has
    stated: true
  kubelet-rejected:
    means: The kubelet refuses a pod that the scheduler put on its node.
    next: read the kubelet's message, and its log on the node
    stated: true
  devices-not-freed:
    means: After the pods were deleted, their nodes offer fewer GPUs than before.
    next: read the device plugin's log on the node
  container-error:
    means: The kubelet or the container runtime cannot start the container, as when a volume does not mount.
    next: read the kubelet's message, and the container runtime's log on the node
  container-toolkit:
    means: The NVIDIA container toolkit, or its runtime, fails to set up the container.
    next: look at the NVIDIA container toolkit on the node, at its runtime configuration, and at nvidia-smi there
    stated: true
  crash-loop:
    means: A notebook's container exited.
    next: read the log in the evidence
  exited:
    means: A plain pod's container exited, when it should have run on or succeeded.
    next: read the log in the evidence
  probe-failing:
    means: The container runs, but fails its readiness, liveness or startup probe.
    next: check that the image starts Jupyter on port 8888 under its base URL
  out-of-memory:
    means: A container was OOMKilled.
    next: raise the memory in the site file
    stated: true
  kernel-died:
    means: A Jupyter kernel died while it ran code, usually for lack of memory.
    next: raise notebooks.memory
  pod-failed:
    means: The node ended the pod, as by eviction.
    next: look at the node's conditions
  deadline-exceeded:
    means: A pod ran past its activeDeadlineSeconds.
    next: raise timeouts.pod_lifetime
  culled:
    means: Someone else stopped or deleted a notebook or pod during the run.
    next: look for a culler or clean-up job that acts on this namespace
  slow-launch:
    means: The launch, or one of its phases, took longer than the site file allows.
    next: find the slow phase and its nodes in the report
  slow-node:
    means: One node starts pods, or runs a CPU workload, more slowly than allowed.
    next: compare the node's CPUs, their governor and its other load with those of similar nodes
  route-broken:
    means: A ready notebook does not answer at its URL.
    next: look at the router or gateway, and at the notebook's proxy
  student-refused:
    means: A notebook's URL rejects the student's token.
    next: check that the token is current, and that its user may get these Notebooks
  jupyter-error:
    means: Jupyter did not start a kernel, or the kernel did not run the code.
    next: read the notebook's log in the evidence
  auth-open:
    means: A notebook's URL accepts a request that has no login.
    next: stop all notebooks until their authentication works
    stated: true
  auth-missing:
    means: The cluster would not add its login proxy to a notebook, so none was created.
    next: check the notebook webhook, or set notebooks.platform
    stated: true
  speed-collapse:
    means: Notebooks are much slower when the whole class computes than one is alone.
    next: look at the nodes' CPU, power and cooling, and at how the GPUs are shared
  volume-write:
    means: A notebook cannot write to its volume.
    next: look at the volume's permissions and free space
  volume-slow:
    means: Saving a file takes longer than scale.hold.slowest_save.
    next: look at the storage system's load
  files-lost:
    means: A file was gone after its notebook was stopped and started.
    next: look at the storage class; the volume did not keep what was written
  api-strain:
    means: The API server became slow, or refused many requests, during a launch. The run stopped.
    next: look at the API server and etcd before a class does the same; scale.arrivals_per_second slows the launch
  controller-strain:
    means: A shared controller restarted during a launch. The run stopped.
    next: read the controller's previous log and raise its memory limit before a class does the same
    stated: true
  node-pressure:
    means: Nodes are under memory, disk or PID pressure. If that began during a launch, the run stopped.
    next: look at the nodes' conditions and free disk before a class does the same
  critical-alert:
    means: A critical alert began to fire during a launch. The run stopped.
    next: find out why the alert fired before a class does the same
  api-error:
    means: The API server answered a request with an error.
    next: look at the API server
  leftover:
    means: An object that the run made was still there after timeouts.cleanup.
    next: look at their finalizers, and at the controller or node that should act on them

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

Workloads and commands:
  no-python:
    means: The image has no Python under the name that the site file gives.
    next: set 'python' to the image's interpreter
  no-torch:
    means: The image has no torch.
    next: set pods.image to an image with torch
  broken-image:
    means: torch cannot load a library that the image should hold.
    next: use an image whose torch and CUDA libraries belong together, and look for what sets LD_LIBRARY_PATH
    stated: true
  exec-failed:
    means: A command could not be started in a pod.
    next: see that the image has this program; if it has, look at the node's kubelet
  payload-hung:
    means: A command in a pod did not finish in time.
    next: look for Xid errors in the node's kernel log, or raise timeouts.workload
  payload-killed:
    means: A command in a pod was killed, usually for exceeding the memory limit.
    next: raise the memory in the site file
  payload-crashed:
    means: One of gpuproof's workloads ended with an error that gpuproof does not know.
    next: read the error, and look for Xid errors in the node's kernel log
  no-result:
    means: One of gpuproof's workloads ended without printing its result.
    next: read the evidence
  device-memory:
    means: The workload does not fit into the device's memory.
    next: look with nvidia-smi for a process that holds memory, or shrink the workload in the site file
  command-failed:
    means: One of your own workloads ended with a status other than 0.
    next: run the workload's command in its image by hand
  no-figure:
    means: One of your own workloads printed no usable figure.
    next: compare the workload's pattern with what it prints
  bad-data:
    means: The data set for the wide-and-deep workload cannot be read.
    next: mend the files in perf.wide_deep.adult_folder
  assertion:
    means: An assert statement in a check failed.
    next: read traceback.txt in the evidence

Packing:
  plan-does-not-fit:
    means: The plan needs devices that the cluster does not offer.
    next: plan on what is offered, with gpuproof plan --site; or apply the plan's MIG layouts, or add GPUs
  misplaced:
    means: Pods that the plan puts on one device did not get the same one.
    next: look at the device plugin's configuration and the kubelet's device checkpoint
  goodput-short:
    means: A workload answered fewer requests in time than the plan predicts.
    next: with a slowdown near 1 the profile is overstated or the device is slow, so profile again; with a high one,
      plan with a lower utilization or share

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

Not the cluster's fault:
  queued:
    means: Kueue keeps the pods waiting.
    next: run when the queue has room
    fails: false
  queue-inadmissible:
    means: Kueue cannot admit the pods, however long they wait.
    next: correct queue in the site file, or the LocalQueue, ClusterQueue or flavor that Kueue's message names
    fails: false
  outside-queue:
    means: No flavor of Kueue's ClusterQueue covers the node, or Kueue chose one that does not.
    next: add a ResourceFlavor for the node, use another queue, or name the node in limits.exclude_nodes
    fails: false
  quota-in-use:
    means: A quota is large enough, but others use part of it.
    next: run when the namespace is quieter
    fails: false
  gpus-busy:
    means: Other people's pods took the GPUs first.
    next: run when they are free
    fails: false
  nodes-busy:
    means: Other people's pods use the nodes' CPUs or memory.
    next: run when they are free
    fails: false
  pull-rate-limit:
    means: A registry refuses further pulls for now, as Docker Hub does for anonymous ones.
    next: set pull_secrets to a Secret with a login for the registry, use a mirror, or run again later
    fails: false
  cloud-has-no-gpus:
    means: The cloud provider has no machine to give to an autoscaled pool.
    next: run later, and consider reserving capacity for the class
    fails: false
  scaled-down:
    means: The autoscaler removed a node that a pod was using, or was about to use.
    next: run again, or have the autoscaler wait longer before it removes a node
    fails: false
  connection-lost:
    means: The connection to a command in a pod broke.
    next: look at the network and the proxies between the runner and the API server
    fails: false
  suite-error:
    means: A check or gpuproof itself raised an error.
    next: read traceback.txt in the evidence
    fails: false
  unfinished:
    means: The pytest worker that ran the check died.
    next: look at the runner's memory
    fails: false
