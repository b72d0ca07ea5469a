"""Randomized posteriors: estimators that minimise loss + λ·KL(posterior ‖ prior).

Names are imported when first used, so importing the package is quick and does not load PyMC, ArviZ or SciPy.
"""

import lazy_loader

__version__ = "0.1.0"
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
