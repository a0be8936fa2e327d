"""The ways to get X-ray power from a shot, one folder each, behind `common/interface.py`."""
