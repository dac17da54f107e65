"""Configuring a cluster for a config, and finding what is wrong with one."""
