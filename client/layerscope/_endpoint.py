"""Which server a client calls, with which token, and how it knows that server."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from layerscope.addresses import Address, Connection, checked_token, inherited_token, parse_connection
from layerscope.errors import InvalidInput
from layerscope.local_tokens import read_token, token_path
from layerscope.views.files import StrPath, expanded


class Access(TypedDict, total=False):
    """Each has a variable that stands in for it: LAYERSCOPE_TOKEN, LAYERSCOPE_TLS (0 or 1), LAYERSCOPE_CA and so on."""

    token: str | None
    """By default the connection string's, or else the variable's, or else the one that a local server has left."""
    tls: bool | None
    """By default on, except on loopback. False sends everything, the token too, in clear text."""
    ca: StrPath | None
    """Who signed the server's certificate, as a PEM file. By default, the system's authorities."""
    cert: StrPath | None
    """A client certificate, for a server that requires one."""
    key: StrPath | None
    """Its private key, unless that is in the same file."""
    shared_memory: bool | None
    """Whether a server on this machine may pass large results through memory. By default it may on loopback and Unix
    sockets, unless there are interceptors."""
    options: Mapping[str, int | str] | Sequence[tuple[str, int | str]]
    """gRPC channel options, which win over layerscope's own. This and the next have no variable."""
    interceptors: Sequence[Any]
    """gRPC's synchronous client interceptors. They see messages as bytes."""


@dataclass(frozen=True)
class Endpoint:
    address: Address
    token: str = field(default="", repr=False)
    fingerprint: str = ""
    tls: bool = False
    ca: bytes | None = field(default=None, repr=False)
    cert: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    local_file: Path | None = None
    shared_memory: bool = False
    options: Mapping[str, int | str] = field(default_factory=dict)
    interceptors: Sequence[Any] = ()

    def secrets(self) -> tuple[str, str]:
        """The token to send now, and the fingerprint to expect. A local server's change when it restarts."""
        token, fingerprint = read_token(self.local_file) if self.local_file else ("", "")
        return self.token or token, self.fingerprint or fingerprint


def _pem(name: str, given: StrPath | None) -> bytes | None:
    if not (path := given or os.environ.get(f"LAYERSCOPE_{name.upper()}")):
        return None
    try:
        data = expanded(path).read_text(encoding="utf-8-sig", errors="replace").encode()
    except OSError as error:
        raise InvalidInput(f"cannot read the {name} file: {error.strerror}; give the path of a PEM file") from None
    if b"-----BEGIN " not in data:
        raise InvalidInput(f"the {name} file is not PEM; convert it with openssl")
    return data


def _switch(variable: str) -> bool | None:
    if (stated := os.environ.get(variable, "")) not in ("", "0", "1"):
        raise InvalidInput(f"{variable} is not valid; set it to 0 or 1")
    return stated == "1" if stated else None


def wants_shared_memory(is_local: bool, access: Access) -> bool:
    if (wanted := access.get("shared_memory")) is None:
        wanted = _switch("LAYERSCOPE_SHARED_MEMORY")
    if wanted is None:
        wanted = is_local and not access.get("interceptors")  # They would not see the results.
    return wanted


def _wants_tls(given: Connection, access: Access) -> bool:
    if (tls := access.get("tls")) is not None:
        if given.fingerprint and not tls:
            raise InvalidInput("tls=False cannot check the connection string's fingerprint; leave one of them out")
        return tls
    if (tls := _switch("LAYERSCOPE_TLS")) is not None:
        return tls
    # Not LAYERSCOPE_CA: someone who has set it for a remote server may still run a plain one here.
    return not given.address.is_local or bool(access.get("ca") or access.get("cert"))


def find_endpoint(text: str | None, access: Access) -> Endpoint:
    """Reads the arguments, then the connection string, then the environment. It calls nobody."""
    if unknown := access.keys() - Access.__optional_keys__:
        raise InvalidInput(f"connect has no option {min(unknown)!r}; it takes {', '.join(Access.__annotations__)}")
    if not (text := str(text or os.environ.get("LAYERSCOPE_SERVER", "")).strip()):
        raise InvalidInput("no server was named; pass its address, set LAYERSCOPE_SERVER, or use ls.embedded")
    given = parse_connection(text)
    cert = _pem("cert", access.get("cert"))
    key = _pem("key", access.get("key")) or cert
    if key and not (cert and b"PRIVATE KEY-----" in key):
        raise InvalidInput("a client certificate and its private key go together; give both cert= and key=")
    token = access.get("token")
    return Endpoint(
        given.address,
        token=checked_token(token, "token=") if token else given.token or inherited_token(),
        fingerprint=given.fingerprint,
        tls=_wants_tls(given, access),
        ca=_pem("ca", access.get("ca")),
        cert=cert,
        key=key,
        local_file=token_path(given.address) if given.address.is_local else None,
        shared_memory=wants_shared_memory(given.address.is_local, access),
        options=dict(access.get("options") or ()),
        interceptors=access.get("interceptors") or (),
    )
