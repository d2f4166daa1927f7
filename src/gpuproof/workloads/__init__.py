"""What to run in a pod, and how to read its result."""
