"""A load-sensor agent for Grid Engine."""

__version__ = "0.3.0"
