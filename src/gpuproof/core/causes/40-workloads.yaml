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
