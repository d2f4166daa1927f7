"""Measuring every device, and judging its speed, health and isolation."""
