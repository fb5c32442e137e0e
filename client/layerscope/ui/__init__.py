"""The viewer: an ASGI app that shows what a `Scope` and stored runs hold. It needs the `[ui]` extra."""

from layerscope.ui.app import create_app
from layerscope.ui.guard import LOOPBACK, Guard

__all__ = ["LOOPBACK", "Guard", "create_app"]
