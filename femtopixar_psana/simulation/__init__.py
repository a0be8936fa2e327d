"""A seeded beam model with known truth, written as real xtc2 runs."""
