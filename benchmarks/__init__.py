"""Speed as ratios within one run. See ``python -m benchmarks --help``."""
