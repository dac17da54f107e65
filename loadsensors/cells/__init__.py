"""Shared hardware cells: pools, picking, and the client in `loadsensors.cells.client`."""
