"""Plain gRPC calls, and small servers and processes, for the tests of access and load."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from layerscope.addresses import parse_address
from layerscope.local_tokens import token_path
from layerscope.v1 import service_pb2
from tests.toys import Apply, chain

SERVICE = "/layerscope.v1.LayerscopeService/"
LAYERSCOPE = [sys.executable, "-m", "layerscope"]


def local_token(address):
    return token_path(parse_address(address)).read_text().split()[0]


def bearer(token):
    return [("authorization", f"Bearer {token}")]


def health(address):
    with grpc.insecure_channel(address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=10)
    return reply.ServingStatus.Name(reply.status)


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@contextmanager
def silence():
    """A function that gives request streams which send `first`, and then nothing until the block ends."""
    over = threading.Event()

    def requests(*first):
        yield from first
        over.wait()

    try:
        yield requests
    finally:
        over.set()


def forward_request(model, x, *probes):
    """For a float32 array."""
    tensor = {"type": {"dtype": "DTYPE_FLOAT32", "shape": x.shape}, "blob": {"data": x.tobytes()}}
    forward = {"model": model, "input": {"tensor": tensor}}
    return service_pb2.InspectRequest(forward=forward, probes=[probe.message for probe in probes])


def half_an_upload(model):
    tensor = {"type": {"dtype": "DTYPE_FLOAT32", "shape": [1, 1, 32, 32]}, "blob": {"upload_size": 4096}}
    request = {"forward": {"model": model, "input": {"tensor": tensor}}, "probes": [{"tensors": {}}]}
    messages = service_pb2.UploadRequest(request=request), service_pb2.UploadRequest(data=bytes(2048))
    return [message.SerializeToString() for message in messages]


def flood():
    """A model that makes 160 MB of results, more than any buffer holds, out of one number."""
    return chain(**{f"l{index}": Apply(lambda x: x[:, :1].repeat(1, 1_000_000)) for index in range(40)})


@contextmanager
def listener(address="127.0.0.1:0", credentials=None):
    """A plain gRPC server that is no layerscope server. Yields its port, and the headers of each call."""
    seen = []

    class Recorder(grpc.GenericRpcHandler):
        def service(self, details):
            seen.append(dict(details.invocation_metadata))

    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(pool, [Recorder()])
        port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
        server.start()
        try:
            yield port, seen
        finally:
            server.stop(0).wait()


@contextmanager
def running(*command, **options):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes | options) as process:
        try:
            yield process
        finally:
            process.kill()


def listening_address(process):
    found = next((line for line in process.stdout if line.startswith("Listening on")), None)
    assert found, process.stderr.read()
    return found.split()[-1]
