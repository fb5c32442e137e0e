"""Who may call: the token, TLS, and how the server's users come by them."""

import hmac
import os
import re
import secrets
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import grpc

from layerscope.addresses import Address, Connection, checked_token, inherited_token, parse_address
from layerscope.errors import InvalidInput, Unavailable
from layerscope.listening import Listening
from layerscope.local_tokens import held_file, state_folder, token_path
from layerscope.views.files import expanded
from layerscope_server.rpc.address import bind, is_wildcard, own_host


def _private_folder() -> Path:
    folder = state_folder()
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if folder.stat().st_uid != os.getuid():
            raise OSError(0, "it is another user's")
        folder.chmod(0o700)
    except OSError as error:
        raise Unavailable(
            f"cannot keep secrets in {folder}: {error.strerror}; set XDG_STATE_HOME to a folder of yours"
        ) from None
    return folder


def _operators_token(listening: Listening) -> str:
    if listening.token is not None:
        return checked_token(listening.token, "token=")
    if listening.token_file is not None:
        text = expanded(listening.token_file).read_text(encoding="utf-8-sig", errors="replace")
        return checked_token(text, "--token-file")
    return inherited_token()


class Access:
    """Binds `server`, and keeps the files that its user's clients read until `close`."""

    def __init__(self, server: grpc.Server, listening: Listening, address: Address) -> None:
        self.token_file: Path | None = None
        self._files = ExitStack()
        self._token = self._local_token = ""
        if listening.auth and listening.listen is not None:
            # The local file never holds the operator's token, so that a file which outlives its server is worthless.
            self._local_token = secrets.token_urlsafe(32)
            self._token = _operators_token(listening) or self._local_token
        self.tokens = [each.encode() for each in {self._token, self._local_token} if each]
        self._tls = None
        wanted = not address.is_local if listening.tls is None else listening.tls
        if wanted or listening.tls_cert or listening.tls_client_ca:
            if address.port is None:
                raise InvalidInput("a Unix socket is private without TLS; listen on HOST:PORT, or leave TLS out")
            from layerscope_server.rpc.certificates import kept_certificate, load_tls

            self._tls = load_tls(listening, listening.tls_cert or kept_certificate(_private_folder()))
        self._fingerprint = self._tls.fingerprint if self._tls else ""
        self._advertise = listening.advertise
        self._advertised(address)  # A bad one is refused before the port is taken.
        self.address = bind(server, address, self._tls.credentials if self._tls else None)

    def leave_token(self) -> None:
        local = Address("127.0.0.1", self.address.port) if is_wildcard(self.address) else self.address
        if local.is_local and (self._local_token or self._fingerprint):
            _private_folder()
            self.token_file = token_path(local)
            text = f"{self._local_token}\n{self._fingerprint}".removesuffix("\n")
            self._files.enter_context(held_file(self.token_file, text))

    def admits(self, metadata: Iterable[Any]) -> bool:
        if not self.tokens:
            return True
        scheme, _, given = next((value for key, value in metadata if key == "authorization"), "").partition(" ")
        offered = given.encode(errors="replace")
        return scheme.lower() == "bearer" and any(hmac.compare_digest(offered, token) for token in self.tokens)

    def announce(self) -> None:
        """Gives the operator the connection string, where the address alone would not do."""
        if self.address.is_local and not self._tls and not self._advertise:
            return
        text = Connection(self._advertised(self.address), self._token, self._fingerprint).reveal()
        if self._token and not sys.stderr.isatty():
            _private_folder()
            path = token_path(self.address).with_suffix(".connection")
            self._files.enter_context(held_file(path, text))
            print(f"The connection string is in {path}", file=sys.stderr, flush=True)
        else:
            print(f"Connect with {text}", file=sys.stderr, flush=True)

    def close(self) -> None:
        self._files.close()

    def _advertised(self, address: Address) -> Address:
        if given := self._advertise:
            return parse_address(given if re.search(r":\d+$", given) else f"{given}:{address.port}")
        if self._tls and self._tls.host:
            return Address(self._tls.host, address.port)
        return Address(own_host(), address.port) if is_wildcard(address) else address
