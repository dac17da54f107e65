"""Runs probes in workers, keeps the latest readings, and judges their age."""
