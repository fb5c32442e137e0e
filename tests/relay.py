"""A link that can be slowed, and that counts its bytes."""

import math
import socket
import threading
import time
from contextlib import contextmanager, suppress


@contextmanager
def relay(address, bytes_per_second=math.inf):
    """An address that leads to `address`, and a list of the sizes of what comes back through it."""
    sizes = []

    def pump(source, sink, slow):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
                if slow:
                    sizes.append(len(data))
                    time.sleep(len(data) / bytes_per_second)

    def accept():
        host, port = address.split(":")
        with listener.accept()[0] as near, socket.create_connection((host, int(port))) as far:
            back = threading.Thread(target=pump, args=(far, near, True))
            back.start()
            pump(near, far, False)
            far.shutdown(socket.SHUT_RDWR)
            back.join()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=accept, daemon=True)
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", sizes
        thread.join(10)
