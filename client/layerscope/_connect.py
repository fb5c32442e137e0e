"""Opens a connection."""

from typing import Unpack

from layerscope._channel import Channel
from layerscope._client import Scope
from layerscope._endpoint import Access, find_endpoint


def connect(address: str | None = None, **access: Unpack[Access]) -> Scope:
    """A connection to `HOST:PORT`, `unix:PATH` or `layerscope://TOKEN@HOST:PORT#SHA256`; by default, LAYERSCOPE_SERVER.

    The token is `token=`, or else the string's, or else LAYERSCOPE_TOKEN, or else the one that your own server on this
    machine has left for you. `tls=`, `ca=`, `cert=` and `key=` are for servers whose operator asks for them.
    """
    return Scope(Channel(find_endpoint(address, access)))
