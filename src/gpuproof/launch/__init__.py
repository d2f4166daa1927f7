"""Pods and notebooks: manifests, launching, timelines and causes of failure."""
