"""How the GPU nodes are set up: inventory, labels, drivers and the GPU Operator."""
