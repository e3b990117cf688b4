"""Stimulus encoders for retinal implants and models of retinal ganglion cells."""

import lazy_loader

__version__ = "0.2.0"

# The public names are listed in __init__.pyi, where editors and type checkers see them. Each is
# imported on first use, which keeps the command line quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
