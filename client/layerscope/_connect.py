"""Opens a connection."""

import os

from layerscope._channel import Channel
from layerscope._client import Scope
from layerscope.errors import InvalidInput


def connect(address: str | None = None) -> Scope:
    """A connection to the server at `HOST:PORT` or `unix:PATH`; by default, the one in LAYERSCOPE_SERVER."""
    address = (address or os.environ.get("LAYERSCOPE_SERVER", "")).strip()
    if not address:
        raise InvalidInput("no server was named; pass its address, set LAYERSCOPE_SERVER, or use ls.embedded")
    return Scope(Channel(address))
