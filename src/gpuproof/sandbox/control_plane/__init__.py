"""The real control plane, and what is simulated around it: webhooks, a queue and an unreliable proxy."""
