Network, storage and Xid errors:
  slow-link:
    means: An all-reduce is slow with one node whoever its partner is, or between two particular nodes.
    next: look at the node's network card, cable and switch port, and at the speed that the link negotiated
  link-broken:
    means: An all-reduce fails with one node whoever its partner is, or between two particular nodes.
    next: read NCCL's log in the evidence, and look at the node's network card, its MTU and its pod network
  slow-network:
    means: An all-reduce is slow between all the nodes, so that no one node can be blamed.
    next: look at the switches and the pod network, and at which interface NCCL chose in its log in the evidence
  network-broken:
    means: An all-reduce fails between all the nodes, so that no one node can be blamed.
    next: allow all ports between the namespace's pods in its NetworkPolicy, and read NCCL's log in the evidence
  rdma-falls-back:
    means: NCCL uses TCP sockets on a node where it should use RDMA.
    next: see that the node's RDMA card is up and reaches the pod (perf.network.resources), and that the image has libibverbs
    stated: true
  wrong-transport:
    means: NCCL uses another transport than `perf.network.transport` names.
    next: read NCCL's log in the evidence, and correct perf.network.env or perf.network.transport
    stated: true
  no-nccl:
    means: The image's torch was built without NCCL, or, for the CPU, without gloo.
    next: set perf.network.image to an image whose torch has it, or perf.network.expected to false
    fails: false
  xid-error:
    means: A GPU reported an Xid error during the run, of a kind that needs a reset or a repair.
    next: drain the node, keep the output of nvidia-bug-report.sh, and look the code up in NVIDIA's Xid catalog
    stated: true
  slow-storage:
    means: Home volumes or a shared data set are too slow while the whole class uses them.
    next: look at the load and the limits of the storage server, or use a faster storage class
  data-set-unreadable:
    means: A notebook finds the shared data set missing or empty, or may not read it.
    next: look at what is mounted at perf.storage.data_set.path, and at the owner and mode of its files
    stated: true
  data-set-differs:
    means: Notebooks see different files in the shared data set.
    next: look for a stale or a local mount on these nodes
    stated: true
  data-set-writable:
    means: The shared data set is mounted so that students can write to it.
    next: mount it read-only, or set perf.storage.data_set.read_only to false
    stated: true
