"""Stands where psana1's compiled core would."""
