"""What lies between and under the GPU nodes: their network, and the storage that a class uses."""
