"""X-ray power and pulse energies from XTCAV images, by the femto-PIXAR method."""

import lazy_loader

__version__ = "0.3.0"

# The stub's names load on first use: the command must set its thread counts before numpy loads.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
