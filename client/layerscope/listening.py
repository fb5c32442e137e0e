"""Where a server listens and who may call it, declared once for `serve`, `attach` and `embedded`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Listening:
    listen: str | None = None
    """HOST:PORT or unix:PATH. None is a socket that only this user can reach, for an embedded server."""
