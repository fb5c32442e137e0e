"""Addresses, and the connection string `layerscope://TOKEN@HOST:PORT#SHA256`.

No message here repeats what it was given, since that may hold a token.
"""

import ipaddress
import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from layerscope.errors import InvalidInput
from layerscope.views.files import expanded

CERTIFICATE_NAME = "layerscope"
"""The name in every self-signed certificate, which is known by its fingerprint and not by its host."""

_SCHEME = "layerscope://"
_HOST_PORT = re.compile(r"(?:\[(?P<v6>[\w:.%-]+)\]|(?P<host>[\w.-]+)):(?P<port>[0-9]{1,5})", re.ASCII)


@dataclass(frozen=True)
class Address:
    host: str
    """For a Unix socket, its path."""
    port: int | None = None

    def __str__(self) -> str:
        if self.port is None:
            return f"unix:{self.host}"
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def ip(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
        with suppress(ValueError):
            return ipaddress.ip_address(self.host)
        return None

    @property
    def is_local(self) -> bool:
        """A name never is, whatever it resolves to today."""
        return self.port is None or (self.ip is not None and self.ip.is_loopback)


def parse_address(text: str) -> Address:
    text = str(text)  # A port alone gets the advice below.
    if path := text.startswith("unix:") and text.removeprefix("unix:").removeprefix("//"):
        return Address(str(expanded(path).absolute()))
    found = _HOST_PORT.fullmatch(text)
    if found is None or int(found["port"]) > 65535:
        raise InvalidInput("the address is not valid; write HOST:PORT, such as 127.0.0.1:50051, or unix:PATH")
    host = (found["v6"] or found["host"]).lower()
    # gRPC would try ::1 too, where another user may hold the same port.
    address = Address("127.0.0.1" if host == "localhost" else host, int(found["port"]))
    return Address(str(address.ip or address.host), address.port)


def checked_token(token: str, source: str) -> str:
    if not isinstance(token, str) or not re.fullmatch(r"[!-~]{1,4096}", token.strip()):
        raise InvalidInput(f"{source} holds no valid token; use 1 to 4,096 ASCII characters without spaces")
    return token.strip()


def inherited_token() -> str:
    token = os.environ.get("LAYERSCOPE_TOKEN", "")
    return token and checked_token(token, "LAYERSCOPE_TOKEN")


@dataclass(frozen=True)
class Connection:
    address: Address
    token: str = field(default="", repr=False)
    fingerprint: str = ""

    def reveal(self) -> str:
        """The connection string, token and all."""
        user = quote(self.token, safe="") + "@" if self.token else ""
        return f"{_SCHEME}{user}{self.address}" + (f"#{self.fingerprint}" if self.fingerprint else "")


def parse_connection(text: str) -> Connection:
    """A connection string, or an address alone."""
    if not text.startswith(_SCHEME):
        return Connection(parse_address(text))
    token, _, rest = text.removeprefix(_SCHEME).rpartition("@")
    address, pinned, fingerprint = rest.partition("#")
    fingerprint = fingerprint.replace(":", "").lower()
    if pinned and not re.fullmatch("[0-9a-f]{64}", fingerprint):
        raise InvalidInput("the connection string's fingerprint is not 64 hex digits; copy the whole string, in quotes")
    token = token and checked_token(unquote(token), "the connection string")
    return Connection(parse_address(address.removesuffix("/")), token, fingerprint)
