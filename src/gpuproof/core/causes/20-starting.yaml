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
