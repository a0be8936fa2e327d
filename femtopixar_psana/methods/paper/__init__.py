"""The network and search of the femto-PIXAR paper, with its own numbers."""
