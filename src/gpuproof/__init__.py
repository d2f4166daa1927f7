"""An acceptance suite for GPU clusters on Kubernetes and OpenShift."""

__version__ = "0.1.0"
