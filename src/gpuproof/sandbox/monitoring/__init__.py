"""The real Prometheus and Alertmanager, and the simulated exporters that feed them."""
