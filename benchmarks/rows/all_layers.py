"""Every leaf output of ResNet-50. Each server and each client has a process of its own."""

import statistics
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from benchmarks import models, processes
from benchmarks.inputs import images
from benchmarks.peers import floor, triton_server
from benchmarks.timing import note, race
from benchmarks.worker import Worker, digest, python_of, worker

_KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(4 << 30), "MALLOC_MMAP_THRESHOLD_": str(32 << 20)}
# Each peer, with its module and the environment of both its ends.
_NEAR_PEERS = {
    "hand-written gRPC": ("handwritten", {}),
    "the same, with malloc tuned at both ends": ("handwritten", _KEEP_FREED_MEMORY),
    "Arrow Flight": ("flight", {}),
}
_IN_THEIR_OWN_ENVIRONMENT = {"Triton": "triton", "MLServer": "mlserver"}


class _Ends(NamedTuple):
    server: processes.Process
    client: Worker

    def peak(self, bare: float) -> str:
        client = processes.Process(self.client.pid)
        self.server.reset_peak()
        self.client("layers", 8)
        return f"{self.server.family_megabytes() - bare:,.0f} MB, {client.megabytes():,.0f} MB"


@contextmanager
def _ends(serving: AbstractContextManager, python: str, *client: str, env: dict | None = None) -> Iterator[_Ends]:
    with serving as server, worker(python, *client, server.address, env=env) as reader:
        yield _Ends(server, reader)


def _near_peer(kind: str, env: dict[str, str]) -> AbstractContextManager[_Ends]:
    serving = processes.started(f"benchmarks.peers.{kind}", env=env)
    return _ends(serving, sys.executable, "benchmarks.reader", kind, env=env)


def _far_peer(kind: str) -> AbstractContextManager[_Ends]:
    module, python = f"benchmarks.peers.{kind}_server", python_of(kind)
    return _ends(processes.started(module, python=python, env=triton_server.ENVIRONMENT), python, module)


def run() -> None:
    local = models.resnet50()
    expected = {batch: digest(models.hooked_pass(local, images(batch))) for batch in (1, 8)}
    size = sum(value.nbytes for value in models.hooked_pass(local, images(1)).values())

    def checked(contenders: dict[str, _Ends], batch: int) -> dict:
        assert all(each.client("layers", batch, check=True) == expected[batch] for each in contenders.values())
        return {name: partial(each.client, "layers", batch) for name, each in contenders.items()}

    serving = processes.layerscope(models.spec("resnet50"))
    with _ends(serving, sys.executable, "benchmarks.reader", "layerscope") as ours:
        with ExitStack() as stack:
            bare = stack.enter_context(processes.started(floor.__name__))
            raw = floor.client(bare.address)
            raw(8)
            bare_memory = bare.megabytes()
            peers = {name: stack.enter_context(_near_peer(*how)) for name, how in _NEAR_PEERS.items()}
            for batch, rounds in ((1, 21), (8, 5)):
                contenders = checked({"layerscope": ours, **peers}, batch)
                contenders |= {"floor": partial(raw, batch, batch * size), "bare pass": partial(raw, batch)}
                title = f"All layers of ResNet-50, batch {batch} ({batch * size / 1e6:,.0f} MB)"
                medians = race(title, contenders, rounds, steady=True)
                first = statistics.median(ours.client("first", batch) for _ in range(rounds))
                note(f"first result, {first * 1e3:.1f} ms", f"{first / medians['bare pass']:.1%} of a bare pass")
            print("Peak memory at batch 8: the server's above a bare pass, and the client's")
            for name, ends in {"layerscope": ours, **peers}.items():
                note(name, ends.peak(bare_memory))

        # One at a time, because each holds many GB at batch 8.
        for name, kind in _IN_THEIR_OWN_ENVIRONMENT.items():
            with _far_peer(kind) as peer:
                for batch, rounds in ((1, 7), (8, 2)):
                    contenders = checked({"layerscope": ours, name: peer}, batch)
                    race(f"All layers of ResNet-50, batch {batch}", contenders, rounds, warm=False, steady=batch == 1)
                note("its peak memory, as above", peer.peak(bare_memory))
