"""Where shots come from: psana2, psana1 and frame files."""
