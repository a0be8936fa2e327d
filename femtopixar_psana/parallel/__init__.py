"""Ranks, devices and the event loop."""
