"""A link to a server that can be slowed, cut and sent elsewhere."""

import math
import socket
import time
from contextlib import suppress
from threading import Thread


class Relay:
    """New connections go to whatever `target` is then. `sizes` lists what has come back from the server."""

    def __init__(self, target, bytes_per_second=math.inf):
        self._listener, self._sockets = socket.create_server(("127.0.0.1", 0)), []
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        self.target, self.sizes, self._rate = target, [], bytes_per_second
        Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def cut(self):
        while self._sockets:
            _shut(self._sockets.pop())

    def close(self):
        _shut(self._listener)
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                ends = near, socket.create_connection(("127.0.0.1", int(self.target.rpartition(":")[2])))
                self._sockets += ends
                Thread(target=_pump, args=(*ends, [], math.inf), daemon=True).start()
                Thread(target=_pump, args=(*ends[::-1], self.sizes, self._rate), daemon=True).start()


def _shut(end):
    with end, suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _pump(source, sink, sizes, rate):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sizes.append(len(data))
            sink.sendall(data)
            time.sleep(len(data) / rate)
