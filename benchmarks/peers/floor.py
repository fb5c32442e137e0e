"""The floor: a bare pass, and then as many bytes as its layers hold through a raw socket, from and into warm memory."""

import socket
import struct

_REQUEST = struct.Struct("<QQ")


def client(address: str):
    host, _, port = address.rpartition(":")
    connection = socket.create_connection((host, int(port)))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    buffer = memoryview(bytearray())

    def call(batch: int, size: int = 1) -> None:
        nonlocal buffer
        if len(buffer) < size:
            buffer = memoryview(bytearray(size))
        connection.sendall(_REQUEST.pack(batch, size))
        connection.recv_into(buffer[:size], size, socket.MSG_WAITALL)

    return call


if __name__ == "__main__":
    from functools import cache

    from benchmarks import inputs, models

    model, images, payload = models.resnet50(), cache(inputs.images), cache(lambda size: b"\1" * size)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"127.0.0.1:{listener.getsockname()[1]}", flush=True)
    connection, _ = listener.accept()
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while request := connection.recv(_REQUEST.size, socket.MSG_WAITALL):
        batch, size = _REQUEST.unpack(request)
        models.bare_pass(model, images(batch))
        connection.sendall(payload(size))
