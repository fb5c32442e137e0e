"""Runs the viewer by itself, on uvicorn."""

import socket
import threading
import webbrowser
from contextlib import suppress
from urllib.parse import urlencode

import uvicorn
from starlette.types import ASGIApp

from layerscope.addresses import Address
from layerscope.errors import InvalidInput, Unavailable

_PORT = 7860


def bind(address: Address | None) -> socket.socket:
    if address is None:
        with suppress(Unavailable):
            return bind(Address("127.0.0.1", _PORT))
        return bind(Address("127.0.0.1", 0))
    if address.port is None:
        raise InvalidInput("a browser cannot open a Unix socket; give --listen HOST:PORT")
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise Unavailable(f"cannot listen on {address}: {error.strerror}; choose another with --listen") from None
    # Connections inherit this. Without it, a reply's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def link(listener: socket.socket, token: str, model: str = "") -> str:
    name, port = listener.getsockname()[:2]
    address = Address({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(name, name), port)
    return f"http://{address}/?token={token}" + (f"#{urlencode({'model': model})}" if model else "")


def host(app: ASGIApp, listener: socket.socket, *, browse: str | None = None) -> None:
    """Serves until Ctrl-C. There is no access log, since a link holds the token."""
    if browse:
        threading.Thread(target=webbrowser.open, args=(browse,), daemon=True).start()
    config = uvicorn.Config(app, log_level="error", access_log=False, ws="none", timeout_graceful_shutdown=1)
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
