"""A server and a client on two machines: network namespaces that reach each other and nothing else."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.access.calling import LAYERSCOPE, listening_address, running

CLIENT = """
import sys, numpy as np, layerscope as ls
for line in sys.stdin:
    try:
        with eval(line) as scope:
            print(scope.model("lenet").predict(np.zeros((1, 1, 32, 32))).probabilities.shape, flush=True)
    except ls.Error as error:
        print(repr(error), flush=True)
"""
TWO_SERVERS = """
from layerscope.cli import run
from layerscope import _seam
from layerscope.listening import Listening
_seam.serve("lenet", listen=Listening("192.0.2.1:7000", token="meshed", tls=False), device="cpu")
run("serve lenet --device cpu --listen 0.0.0.0:50051".split())
"""


@contextmanager
def namespace():
    """Yields the process that keeps a new one alive, and the command that enters it."""
    if not all(map(shutil.which, ["ip", "unshare", "nsenter"])):
        pytest.skip("needs iproute2 and util-linux")
    with running("unshare", "--net", "sh", "-c", "ip link set lo up && echo ready && exec cat") as keeper:
        if keeper.stdout.readline() != "ready\n":
            pytest.skip("may not make a network namespace")
        yield keeper.pid, ["nsenter", f"--net=/proc/{keeper.pid}/ns/net"]


def test_a_client_elsewhere_needs_the_connection_string_alone(state, tmp_path):
    with namespace() as (_, there), namespace() as (pid, here):
        if subprocess.call([*there, *f"ip link add name wire type veth peer name wire netns {pid}".split()]):
            pytest.skip("needs veth")
        for side, number in ((there, 1), (here, 2)):
            subprocess.check_call([*side, "ip", "address", "add", f"192.0.2.{number}/24", "dev", "wire"])
            subprocess.check_call([*side, "ip", "link", "set", "wire", "up"])
        stranger = os.environ | {"XDG_STATE_HOME": str(tmp_path / "stranger")}
        with (
            running(*there, sys.executable, "-c", TWO_SERVERS) as server,
            running(*here, sys.executable, "-c", CLIENT, env=stranger) as client,
        ):

            def outcome(*address, **access):
                print(f"ls.connect(*{address}, **{access})", file=client.stdin, flush=True)
                return client.stdout.readline().strip()

            listening_address(server)
            (path,) = state.glob("*_50051.connection")
            text = path.read_text().strip()
            assert outcome(text) == "(1, 10)"
            assert "fingerprint" in outcome(text[:-1] + ("0" if text[-1] != "0" else "1"))
            assert "needs a token" in outcome("layerscope://" + text.partition("@")[2])
            assert "TLS with" in outcome(text.partition("#")[0])
            assert "tls=False" in outcome("192.0.2.1:7000", token="meshed")
            assert outcome("192.0.2.1:7000", token="meshed", tls=False) == "(1, 10)"
            # As a container's health check does.
            check = [*there, *LAYERSCOPE, "health", "--server", "127.0.0.1:50051"]
            assert subprocess.check_output(check, text=True) == "Serving\n"
            server.terminate()
            assert text not in "".join(server.communicate(timeout=30))
    assert [each.name for each in state.iterdir()] == ["certificate.pem"]
