"""All parts together on one cell, under faults: `python -m benchmarks.soak [MINUTES [SEED]]`."""
