"""NVIDIA GPUs: what the driver says of them, and which are free."""
