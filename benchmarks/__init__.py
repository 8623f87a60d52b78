"""memroute beside its peers, at scale, and under other defaults. Run it as `python -m benchmarks`."""
