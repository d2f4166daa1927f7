"""Prometheus and the idle-GPU alert."""
