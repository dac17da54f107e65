"""The per-host daemon: the sampler, its socket, push and metrics."""
