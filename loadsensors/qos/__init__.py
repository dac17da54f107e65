"""Ordering jobs from outside the scheduler."""
