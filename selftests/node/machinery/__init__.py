"""A real kubelet and containerd, joined to a sandbox."""
