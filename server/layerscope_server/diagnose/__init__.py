"""Where a NaN begins, and where two passes or two sets of weights part."""

from layerscope_server.diagnose.compare import run_compare
from layerscope_server.diagnose.find_nan import run_find_nan

__all__ = ["run_compare", "run_find_nan"]
