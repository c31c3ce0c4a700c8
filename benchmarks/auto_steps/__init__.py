"""The default schedule against grids of hand-set steps: `python -m benchmarks.auto_steps`."""
