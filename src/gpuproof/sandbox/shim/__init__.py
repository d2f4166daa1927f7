"""What a simulated node puts under a container's Python: a GPU, NVML and the pod's own loopback."""
