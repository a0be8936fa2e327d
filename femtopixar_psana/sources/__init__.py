"""Where shots come from: psana2 and frame files."""
