"""Launching pods: manifests, tracking, timelines, and why a pod did not start."""
