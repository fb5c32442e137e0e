"""Watching a model while its own script trains it."""

from layerscope_server.live.attached import Attached
from layerscope_server.live.stream import watch

__all__ = ["Attached", "watch"]
