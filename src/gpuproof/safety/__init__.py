"""The gate through which a run takes every device, and the rules that it holds to."""
