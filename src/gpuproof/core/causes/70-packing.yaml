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
