"""Whether the GPU nodes are set up well, healthy, and keep their tenants apart."""
