"""Studies and benchmarks. Each is run as `python -m experiments.NAME`."""
