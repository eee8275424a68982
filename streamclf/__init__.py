"""Classification for data that does not fit in memory.

The names in `__init__.pyi` and the command line are the public interface; all else may change.
Each name is imported on first use, so that the command line starts quickly.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
