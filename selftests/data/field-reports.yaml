# Failures from public bug reports, for selftests/unit/test_field_reports.py. The programs' messages are real; names and
# ids are made up, and what a report leaves out is filled in as Kubernetes writes it.
#   shows    the arguments of `replay`, or under `cuda` those of `replay_cuda`
#   cause    the right one
#   quotes   words of the cluster that the problem must hold
#   advises  words that its advice must hold

every node lacks a GPU, by a scheduler that gives a node several reasons:
  source: https://github.com/NVIDIA/k8s-device-plugin/issues/283
  shows:
    scheduler: "0/6 nodes are available: 3 node(s) didn't match node selector, 6 Insufficient nvidia.com/gpu."
  cause: too-few-slices
  quotes: 6 Insufficient nvidia.com/gpu

the scheduler counts fewer nodes than it has:
  source: https://github.com/jupyterhub/zero-to-jupyterhub-k8s/issues/3801
  shows:
    scheduler: "0/8 nodes are available: 1 Insufficient nvidia.com/gpu. preemption: 0/8 nodes are available:
      1 No preemption victims found for incoming pod, 7 Preemption is not helpful for scheduling."
  cause: too-few-slices
  quotes: 1 Insufficient nvidia.com/gpu

another scheduler's wording:
  source: https://github.com/kai-scheduler/KAI-Scheduler/issues/39
  shows:
    scheduler: "No nodes with enough resources were found: 2 node(s) didn't have enough resources: GPUs."
  cause: unschedulable
  quotes: "didn't have enough resources: GPUs"

the device plugin has lost a GPU:
  source: https://github.com/kubernetes/kubernetes/issues/97131
  shows:
    status:
      phase: Failed
      reason: UnexpectedAdmissionError
      message: "Pod Allocate failed due to device plugin GetPreferredAllocation rpc failed with err: rpc error: code =
        Unknown desc = Unable to retrieve list of available devices: error creating nvml.Device 5: nvml: GPU is lost,
        which is unexpected"
  cause: device-admission
  quotes: GPU is lost
  advises: device plugin

an admission error that has nothing to do with devices:
  source: https://github.com/kubernetes/kube-state-metrics/pull/1145
  shows:
    status:
      phase: Failed
      reason: UnexpectedAdmissionError
      message: "Pod Unexpected error while attempting to recover from admission failure: preemption: error finding a set
        of pods to preempt: no set of running pods found to reclaim resources: [(res: pods, q: 1), ]"
  cause: kubelet-rejected
  quotes: "res: pods"

an older kubelet refuses a pod under disk pressure:
  source: https://github.com/Netflix/metaflow/pull/711
  shows:
    status: {phase: Failed, reason: Evicted, message: "Pod The node had condition: [DiskPressure]. "}
  cause: kubelet-rejected
  quotes: DiskPressure

a pod is evicted for its own limit, on a sound node:
  source: https://github.com/substratusai/runbooks/issues/246
  shows:
    status: {phase: Running}
    events:
      - {reason: Evicted, message: "Pod ephemeral local storage usage exceeds the total limit of containers 100Gi. "}
  cause: pod-failed
  quotes: exceeds the total limit
  advises: ephemeral-storage limit

a device plugin hands the toolkit a device that does not exist:
  source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/223
  shows:
    status:
      containerStatuses:
        - name: notebook
          state:
            terminated:
              reason: ContainerCannotRun
              exitCode: 128
              message: "failed to create shim task: OCI runtime create failed: runc create failed: unable to start
                container process: error during container init: error running hook #0: error running hook: exit status
                1, stdout: , stderr: Auto-detected mode as 'legacy' nvidia-container-cli: device error:
                no-gpu-has-128MiB-to-run: unknown device: unknown"
  cause: container-toolkit
  quotes: unknown device
  advises: device plugin

the node lacks the runtime that containerd is told to use:
  source: https://github.com/aws/amazon-vpc-cni-k8s/issues/3104
  shows:
    status: &creating
      phase: Pending
      containerStatuses: [{name: notebook, state: {waiting: {reason: ContainerCreating}}}]
    events:
      - reason: FailedCreatePodSandBox
        message: "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to create containerd task: failed
          to create shim task: OCI runtime create failed: unable to retrieve OCI runtime error (open
          /run/containerd/io.containerd.runtime.v2.task/k8s.io/0123/log.json: no such file or directory): fork/exec
          /usr/bin/nvidia-container-runtime: no such file or directory: unknown"
  cause: container-toolkit
  quotes: fork/exec /usr/bin/nvidia-container-runtime
  advises: container toolkit

the network plugin fails:
  source: https://github.com/jupyterhub/kubespawner/issues/207
  shows:
    status: *creating
    events:
      - reason: FailedCreatePodSandBox
        message: 'Failed create pod sandbox: rpc error: code = Unknown desc = NetworkPlugin cni failed to set up pod
          "notebook_course" network: connection is unauthorized'
      - {type: Normal, reason: SandboxChanged, message: "Pod sandbox changed, it will be killed and re-created."}
  cause: container-error
  quotes: connection is unauthorized

a volume is still attached to another node:
  source: https://github.com/StatCan/aaw/issues/1583
  shows:
    status: *creating
    events:
      - reason: FailedAttachVolume
        message: Multi-Attach error for volume "pvc-0123" Volume is already exclusively attached to one node and can't be
          attached to another
      - reason: FailedMount
        message: "Unable to attach or mount volumes: unmounted volumes=[home], unattached volumes=[home]: timed out
          waiting for the condition"
  cause: container-error
  quotes: Multi-Attach error

the DRA driver is not registered with the kubelet:
  source: https://github.com/kubernetes-sigs/dra-driver-nvidia-gpu/issues/814
  shows:
    status: *creating
    events:
      - reason: FailedPrepareDynamicResources
        message: "Failed to prepare dynamic resources: prepare dynamic resources: DRA driver compute-domain.nvidia.com is
          not registered"
  cause: container-error
  quotes: is not registered

Docker Hub's rate limit, as containerd reports it:
  source: https://github.com/canonical/bundle-kubeflow/issues/1274
  shows:
    status:
      containerStatuses:
        - name: notebook
          image: course/lab:1
          state: {waiting: {reason: ImagePullBackOff, message: Back-off pulling image "course/lab:1"}}
    events:
      - reason: Failed
        message: 'Failed to pull image "course/lab:1": failed to pull and unpack image "docker.io/course/lab:1": failed to
          resolve reference "docker.io/course/lab:1": unexpected status from HEAD request to
          https://registry-1.docker.io/v2/course/lab/manifests/1: 429 Too Many Requests'
  cause: pull-rate-limit
  quotes: 429 Too Many Requests

the notebook's service account is missing:
  source: https://github.com/kubeflow/kubeflow/issues/3752
  shows:
    events:
      - kind: StatefulSet
        reason: FailedCreate
        message: 'create Pod notebook-0 in StatefulSet notebook failed error: pods "notebook-0" is forbidden: error looking
          up service account course/default-editor: serviceaccount "default-editor" not found'
  cause: create-refused
  quotes: serviceaccount "default-editor" not found

OpenShift refuses the containers that Istio adds:
  source: a pull request in a personal repository, on running Kubeflow on OpenShift
  shows:
    events:
      - kind: StatefulSet
        reason: FailedCreate
        message: 'create Pod notebook-0 in StatefulSet notebook failed error: pods "notebook-0" is forbidden: unable to
          validate against any security context constraint: [capabilities.add: Invalid value: "NET_ADMIN": capability may
          not be added spec.initContainers[0].securityContext.securityContext.runAsUser: Invalid value: 0: must be in the
          ranges: [1000550000, 1000559999] spec.containers[1].securityContext.securityContext.runAsUser: Invalid value:
          1337: must be in the ranges: [1000550000, 1000559999]]'
  cause: security-refused
  quotes: NET_ADMIN
  advises: webhook

Jupyter cannot write to its home:
  source: https://github.com/kubeflow/kubeflow/issues/7626
  shows:
    status:
      containerStatuses:
        - name: notebook
          restartCount: 4
          state: {waiting: {reason: CrashLoopBackOff}}
          lastState: {terminated: {reason: Error, exitCode: 1}}
    logs:
      notebook: "PermissionError: [Errno 13] Permission denied: '/home/jovyan/.jupyter'"
  cause: crash-loop
  quotes: Permission denied

CUDA cannot start, and does not say why:
  source: https://github.com/NVIDIA/k8s-device-plugin/issues/319
  shows:
    cuda:
      init_error: CUDA unknown error - this may be due to an incorrectly set up environment, e.g. changing env variable
        CUDA_VISIBLE_DEVICES after program start. Setting the available devices to be zero.
  cause: cuda-init
  quotes: CUDA unknown error

CUDA lists the GPU, but refuses to use it:
  source: https://github.com/pytorch/pytorch/issues/100691
  shows:
    cuda: {error: "CUDA error: CUDA-capable device(s) is/are busy or unavailable"}
  cause: payload-crashed
  quotes: busy or unavailable

the driver's library did not reach the container:
  source: https://github.com/pytorch/pytorch/issues/2985
  shows:
    cuda: {import_error: "libcuda.so.1: cannot open shared object file: No such file or directory"}
  cause: no-cuda
  quotes: libcuda.so.1
  advises: container toolkit

the image lacks a library that its torch needs:
  source: https://github.com/instructlab/instructlab/issues/2209
  shows:
    cuda: {import_error: "libcudnn.so.9: cannot open shared object file: No such file or directory"}
  cause: broken-image
  quotes: libcudnn.so.9
  advises: image
