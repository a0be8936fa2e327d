"""The dark, model and result formats."""
