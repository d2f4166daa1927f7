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
