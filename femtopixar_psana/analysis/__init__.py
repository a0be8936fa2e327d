"""Shots in, rows out."""
