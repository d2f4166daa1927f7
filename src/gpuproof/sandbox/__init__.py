"""A local cluster: a real control plane and Prometheus, with simulated GPU nodes and notebook controllers."""
