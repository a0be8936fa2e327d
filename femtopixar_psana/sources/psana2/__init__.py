"""LCLS-II's runs, through psana2."""
