"""What a sandbox is made from, as plain data: its nodes, their GPUs, and what faults change."""
