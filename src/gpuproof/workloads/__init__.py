"""What to run in a pod, and how to read its result."""

from gpuproof.workloads.interface import Figure, Shell, Workload

__all__ = ["Figure", "Shell", "Workload"]
