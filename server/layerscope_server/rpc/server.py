"""The running gRPC server."""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from layerscope.listening import Listening
from layerscope_server.catalogue import Catalogue
from layerscope_server.rpc.address import bind
from layerscope_server.rpc.handlers import handlers
from layerscope_server.rpc.servicer import SERVICE, Servicer

_THREADS = 256  # Made on demand. A stream holds one of each pool for as long as its reader takes.
_OPTIONS = [
    # gRPC shares a port by default, and a second server would silently get half of the calls.
    ("grpc.so_reuseport", 0),
]


class Server:
    """Holds its address from when it is made. With no `listen`, that is a socket which only this user can reach."""

    def __init__(self, catalogue: Catalogue, listening: Listening) -> None:
        listen = listening.listen
        with ExitStack() as stack:
            stack.callback(catalogue.residency.close)
            if listen is None:
                listen = f"unix:{stack.enter_context(tempfile.TemporaryDirectory(prefix='layerscope-'))}/socket"
            workers = stack.enter_context(ThreadPoolExecutor(_THREADS, "layerscope-source"))
            senders = stack.enter_context(ThreadPoolExecutor(_THREADS, "layerscope-call"))
            self._grpc = grpc.server(senders, [handlers(Servicer(catalogue, workers))], options=_OPTIONS)
            self._health = health.HealthServicer()
            self._health.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
            health_pb2_grpc.add_HealthServicer_to_server(self._health, self._grpc)
            services = (SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME)
            reflection.enable_server_reflection(services, self._grpc)
            self.address = bind(self._grpc, listen)
            self._cleanup = stack.pop_all()
        self._started = False

    def start(self) -> None:
        if not self._started:
            self._started = True
            self._grpc.start()

    def wait(self) -> None:
        self._grpc.wait_for_termination()

    def stop(self, grace: float = 0) -> None:
        """Cancels the calls that outlast `grace` seconds, and returns when their passes have let go of the models."""
        self._health.enter_graceful_shutdown()
        self.start()  # gRPC keeps the port of a server that is stopped before it has started.
        self._grpc.stop(grace).wait()
        self._cleanup.close()
