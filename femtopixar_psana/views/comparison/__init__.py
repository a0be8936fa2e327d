"""The benchmarks of the paper, for any method and any runs."""
