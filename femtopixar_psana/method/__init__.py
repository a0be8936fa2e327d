"""The default method: its training, and its estimate for a batch of shots."""
