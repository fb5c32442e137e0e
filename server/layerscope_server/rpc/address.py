"""Where a server listens, and what its clients call it."""

import fcntl
import os
import socket
import stat
import struct
import sys
from contextlib import suppress
from pathlib import Path

import grpc

from layerscope.addresses import Address, parse_address
from layerscope.errors import InvalidInput, Unavailable

_SIOCGIFADDR = 0x8915


def listen_address(listen: str) -> Address:
    address = parse_address(listen)
    if address.port is not None and address.ip is None:
        raise InvalidInput(f"cannot listen on the name {address.host}; write an IP address, such as 127.0.0.1:PORT")
    return address


def _taken(address: Address, cause: str) -> Unavailable:
    return Unavailable(f"cannot listen on {address}: {cause}; choose another address with --listen")


def _require_free_socket(address: Address) -> None:
    path = Path(address.host)
    # gRPC removes whatever socket is there, even one that another server is using.
    with socket.socket(socket.AF_UNIX) as probe:
        if probe.connect_ex(str(path)) == 0:
            raise _taken(address, "another server is using it")
    if os.path.lexists(path) and not stat.S_ISSOCK(path.lstat().st_mode):
        raise _taken(address, "a file is in its place")
    folder = path.parent.stat()
    if folder.st_mode & 0o077 or folder.st_uid != os.getuid():
        raise _taken(address, "other users can enter its folder, which must be yours alone (chmod 700)")


def bind(server: grpc.Server, address: Address, credentials: grpc.ServerCredentials | None) -> Address:
    """Returns the address with the real port, where 0 was asked for."""
    try:
        if address.port is None:
            _require_free_socket(address)
        else:
            # gRPC would log the cause of a failure itself, and raise without it.
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            both = address.host == "::" and socket.has_dualstack_ipv6()
            socket.create_server((address.host, address.port), family=family, dualstack_ipv6=both).close()
        target = str(address)
        port = server.add_secure_port(target, credentials) if credentials else server.add_insecure_port(target)
    except OSError as error:
        raise _taken(address, os.strerror(error.errno) if error.errno else str(error)) from None
    except RuntimeError:
        raise _taken(address, "it is in use") from None
    return address if address.port is None else Address(address.host, port)


def is_wildcard(address: Address) -> bool:
    return address.ip is not None and address.ip.is_unspecified


def own_host() -> str:
    """The address of the interface with the default route, or of any with a route. Others may not resolve our name."""
    if sys.platform == "linux":
        routes = [line.split() for line in Path("/proc/self/net/route").read_text().splitlines()[1:]]
        for name, *_ in sorted(routes, key=lambda route: route[1] != "00000000"):
            with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as any_socket:
                reply = fcntl.ioctl(any_socket, _SIOCGIFADDR, struct.pack("256s", name.encode()))
                return socket.inet_ntoa(reply[20:24])
    return socket.gethostname()
