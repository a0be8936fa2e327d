"""The ways to get X-ray power from a shot, behind one interface: see `model.py`."""
