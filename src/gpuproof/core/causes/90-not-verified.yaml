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
