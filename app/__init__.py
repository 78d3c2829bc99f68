"""Versioned basis matrices and immune-cell deconvolution.

`deconvolve` works on tables and files alone; `Store` is the handle on a lab's database.
"""

import lazy_loader

# The names of `__init__.pyi` load on first use, so that the command line starts without pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
