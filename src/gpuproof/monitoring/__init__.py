"""Prometheus, Alertmanager and the idle-GPU alert."""
