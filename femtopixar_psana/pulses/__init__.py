"""Finding and measuring the pulses."""
