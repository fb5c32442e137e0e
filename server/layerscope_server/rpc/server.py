"""The running gRPC server."""

import atexit
import os
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import grpc

from layerscope import grpc_settings
from layerscope.errors import InvalidInput, Unavailable
from layerscope.limits import flag
from layerscope.listening import Listening
from layerscope.local_tokens import state_folder
from layerscope_server.delivery.shared_memory import Rings
from layerscope_server.hosting.catalogue import Catalogue
from layerscope_server.open_inference import messages
from layerscope_server.rpc import health, reflection
from layerscope_server.rpc.access import Access
from layerscope_server.rpc.address import listen_address
from layerscope_server.rpc.call_log import CallLog
from layerscope_server.rpc.calls import Call, Calls
from layerscope_server.rpc.faults import sticky_error
from layerscope_server.rpc.handlers import Gate, handlers
from layerscope_server.rpc.open_inference import OpenInference
from layerscope_server.rpc.servicer import SERVICE, Servicer

_SPARE_THREADS = 2 * health.PLACES + 16  # For health, and for refusing calls when every place is taken.
_FLUSH_SECONDS = 0.5
_OPTIONS = [
    # gRPC shares a port by default, and a second server would silently get half of the calls.
    ("grpc.so_reuseport", 0),
]


class Server:
    """Holds its address from when it is made, and is "not serving" until `start`.

    With no `listen`, the address is a socket which only this user can reach.
    """

    def __init__(self, catalogue: Catalogue, listening: Listening) -> None:
        self.catalogue = catalogue
        self.metrics_address: str | None = None
        self._calls, self._health = Calls(catalogue.limits), health.Health()
        self._observers: list[Callable[[Call, float], None]] = []
        self._fault: str | None = None
        self._over = threading.Event()
        self._started = self._stopping = False
        self._pid = os.getpid()
        with ExitStack() as stack:
            stack.callback(catalogue.residency.close)
            try:
                self._open(listening, stack)
            except OSError as error:
                raise InvalidInput(
                    f"cannot use {error.filename or state_folder()}: {error.strerror}; check it"
                ) from None
            self._cleanup = stack.pop_all()

    def _open(self, listening: Listening, stack: ExitStack) -> None:
        listen = listening.listen
        if listen is None:
            listen = f"unix:{stack.enter_context(tempfile.TemporaryDirectory(prefix='layerscope-'))}/socket"
        observers = stack.enter_context(ExitStack())  # Closed after the pools, so that the last calls are seen.
        rings = stack.enter_context(closing(Rings()))
        # Threads are made on demand. A stream holds one of each pool for as long as its reader takes.
        threads = self.catalogue.limits.streams + _SPARE_THREADS
        workers = stack.enter_context(ThreadPoolExecutor(threads, "layerscope-source"))
        senders = stack.enter_context(ThreadPoolExecutor(threads, "layerscope-call"))
        grpc_settings.quieten()
        self._grpc = grpc.server(senders, options=_OPTIONS + grpc_settings.server_options())
        self._access = access = Access(self._grpc, listening, listen_address(listen))
        self.address = str(access.address)
        self._add_services(Gate(access.admits, self._calls, self._ended), Servicer(self.catalogue, workers, rings))
        # At once, since gRPC keeps the port of a server that is dropped before it has started.
        self._grpc.start()
        stack.callback(lambda: self._grpc.stop(None).wait())
        stack.callback(access.close)
        atexit.register(self._forget_token)
        stack.callback(atexit.unregister, self._forget_token)
        access.leave_token()
        self.token_file = access.token_file
        if listening.log:
            log = observers.enter_context(closing(CallLog(listening.log, [each.decode() for each in access.tokens])))
            self._observers.append(log.add)
        if listening.metrics is not None:
            from layerscope_server.rpc.metrics import Metrics

            metrics = observers.enter_context(closing(Metrics(listening.metrics, self.catalogue, self._calls)))
            self._observers.append(metrics.add)
            self.metrics_address = metrics.address
        stopped = threading.Event()
        watchdog = threading.Thread(None, self._tend, "layerscope-watchdog", [stopped, rings], daemon=True)
        watchdog.start()
        stack.callback(watchdog.join)
        stack.callback(stopped.set)

    def _tend(self, stopped: threading.Event, rings: Rings) -> None:
        while not stopped.wait(min(1, self.catalogue.limits.stall_seconds / 4)):
            self._calls.drop_stalled(rings)
            rings.drop_idle()

    def _add_services(self, gate: Gate, servicer: Servicer) -> None:
        adapter = OpenInference(self.catalogue, servicer)
        gated = [
            handlers(SERVICE, servicer, gate),
            handlers(messages.SERVICE, adapter, gate, but=health.OPEN_INFERENCE_METHODS),
            handlers(reflection.SERVICE, reflection.reflector([SERVICE, messages.SERVICE, health.SERVICE]), gate),
        ]
        self._grpc.add_generic_rpc_handlers([*gated, *self._health.handlers()])

    def start(self) -> None:
        if not self._started and not self._stopping:
            self._started = True
            self._access.announce()
            self._calls.closed = None
            self._health.set(True)

    def wait(self) -> None:
        """Returns once the server has stopped. Raises if a GPU has failed in a way that only a new process mends."""
        while not self._over.wait(0.2):  # A signal that reaches another thread would not end a plain wait.
            pass
        if self._fault:
            raise Unavailable(self._fault)

    def stop(self, grace: float = 0) -> None:
        """Cancels the calls that outlast `grace` seconds, and returns when their passes have let go of the models."""
        if os.getpid() != self._pid:
            return  # A forked worker is leaving, and the server is its parent's.
        self._stopping, deadline = True, time.monotonic() + grace
        self._health.set(False)
        try:
            self._calls.drain(grace)
            self._access.close()  # Before the port is free for someone else.
            self._health.close()
            try:
                self._grpc.stop(max(0, deadline - time.monotonic())).wait()
            except RuntimeError:  # gRPC times the grace on a new thread, which Python 3.12 refuses while it exits.
                time.sleep(_FLUSH_SECONDS)
        finally:
            self._cleanup.close()
            self._over.set()

    def _forget_token(self) -> None:
        if os.getpid() == self._pid:
            self._access.close()

    def _ended(self, call: Call) -> None:
        if call.error and not self._fault and (cause := sticky_error(call.error)):
            self._fault = self._calls.closed = f"a GPU has failed for good ({cause}); restart the server's process"
            self._health.set(False)
            self._over.set()
        if call.stalled:
            call.error = f"the client kept the stream waiting past {flag('stall_seconds')}"
        elif call.status == "CANCELLED":
            call.status, call.error = "CANCELLED" if call.context.time_remaining() else "DEADLINE_EXCEEDED", ""
        for observe in self._observers:
            observe(call, time.monotonic() - call.began)
