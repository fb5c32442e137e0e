"""Where a server may listen."""

import ipaddress
import os
import socket
import stat
from pathlib import Path

import grpc

from layerscope.errors import InvalidInput, Unavailable


def _taken(listen: str, cause: str) -> Unavailable:
    return Unavailable(f"cannot listen on {listen}: {cause}; choose another address with --listen")


def _bind_socket(server: grpc.Server, listen: str) -> str:
    path = Path(listen.removeprefix("unix:").removeprefix("//")).expanduser().absolute()
    try:
        # gRPC removes whatever socket is there, even one that another server is using.
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(path)) == 0:
                raise _taken(listen, "another server is using it")
        if os.path.lexists(path) and not stat.S_ISSOCK(path.lstat().st_mode):
            raise _taken(listen, "a file is in its place")
        folder = path.parent.stat()
        if folder.st_mode & 0o077 or folder.st_uid != os.getuid():
            raise _taken(listen, "other users can enter its folder, which must be yours alone (chmod 700)")
        server.add_insecure_port(f"unix:{path}")
    except (OSError, RuntimeError) as error:
        raise _taken(listen, getattr(error, "strerror", None) or str(error)) from None
    return f"unix:{path}"


def _bind_port(server: grpc.Server, listen: str) -> str:
    host, _, port = listen.rpartition(":")
    host = "127.0.0.1" if host == "localhost" else host
    try:
        address = ipaddress.ip_address(host.strip("[]"))
        if not 0 <= int(port) <= 65535:
            raise ValueError
    except ValueError:
        raise InvalidInput(f"cannot listen on {listen!r}; write 127.0.0.1:PORT, [::1]:PORT or unix:PATH") from None
    if not address.is_loopback:
        raise InvalidInput(
            f"cannot listen on {listen}: the server has no access control; listen on 127.0.0.1 and use an SSH tunnel"
        )
    host = f"[{address}]" if address.version == 6 else str(address)
    try:
        # gRPC would log the cause of a failure itself, and raise without it.
        socket.create_server(
            (str(address), int(port)), family=socket.AF_INET6 if "[" in host else socket.AF_INET
        ).close()
        return f"{host}:{server.add_insecure_port(f'{host}:{port}')}"
    except (OSError, RuntimeError) as error:
        raise _taken(listen, os.strerror(error.errno or 0) if isinstance(error, OSError) else "it is in use") from None


def bind(server: grpc.Server, listen: str) -> str:
    """Returns the address to connect to, which has the real port where 0 was asked for."""
    return _bind_socket(server, listen) if listen.startswith("unix:") else _bind_port(server, listen)
