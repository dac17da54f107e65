"""Each module is one benchmark: `.venv/bin/python -m benchmarks.NAME`."""
