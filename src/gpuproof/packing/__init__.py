"""Placing workloads on GPUs: profiles, two planners, a checker, and the trial of a plan on the cluster."""
