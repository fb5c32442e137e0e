"""Look inside a PyTorch model from afar. This package needs no torch.

The public names are listed in `__init__.pyi`, and each is imported on its first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
