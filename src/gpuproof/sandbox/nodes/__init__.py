"""The simulated nodes at work: kubelets, pods, containers, volumes and the GPU Operator."""
