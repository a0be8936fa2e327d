"""LCLS-I's runs, through psana1."""
