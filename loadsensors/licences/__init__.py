"""Floating licences: what their servers print, and which seats are Grid Engine jobs'."""
