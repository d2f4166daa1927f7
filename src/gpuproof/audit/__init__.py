"""Waste in users' real workloads."""
