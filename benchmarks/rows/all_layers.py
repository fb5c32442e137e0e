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
# The default, and what a client on another machine gets.
_OURS = {"layerscope, shared memory": "", "layerscope, gRPC alone": "0"}
# Each of these has an environment of its own. With it are its module and its client's arguments.
_FAR_PEERS = {"Triton": ("triton",), "Triton, shared memory": ("triton", "shared"), "MLServer": ("mlserver",)}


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


def _ours(sharing: str) -> AbstractContextManager[_Ends]:
    serving, env = processes.layerscope(models.spec("resnet50")), {"LAYERSCOPE_SHARED_MEMORY": sharing}
    return _ends(serving, sys.executable, "benchmarks.reader", "layerscope", env=env)


def _near_peer(kind: str, env: dict[str, str]) -> AbstractContextManager[_Ends]:
    serving = processes.started(f"benchmarks.peers.{kind}", env=env)
    return _ends(serving, sys.executable, "benchmarks.reader", kind, env=env)


def _far_peer(kind: str, *arguments: str) -> AbstractContextManager[_Ends]:
    module, python = f"benchmarks.peers.{kind}_server", python_of(kind)
    env = triton_server.ENVIRONMENT
    return _ends(processes.started(module, python=python, env=env), python, module, *arguments, env=env)


def run() -> None:
    local = models.resnet50()
    expected = {batch: digest(models.hooked_pass(local, images(batch))) for batch in (1, 8)}
    size = sum(value.nbytes for value in models.hooked_pass(local, images(1)).values())

    def checked(contenders: dict[str, _Ends], batch: int) -> dict:
        assert all(each.client("layers", batch, check=True) == expected[batch] for each in contenders.values())
        return {name: partial(each.client, "layers", batch) for name, each in contenders.items()}

    with ExitStack() as ours_running:
        ours = {name: ours_running.enter_context(_ours(sharing)) for name, sharing in _OURS.items()}
        with ExitStack() as stack:
            bare = stack.enter_context(processes.started(floor.__name__))
            raw = floor.client(bare.address)
            raw(8)
            bare_memory = bare.megabytes()
            peers = {name: stack.enter_context(_near_peer(*how)) for name, how in _NEAR_PEERS.items()}
            for batch, rounds in ((1, 21), (8, 5)):
                contenders = checked(ours | peers, batch)
                contenders |= {"floor": partial(raw, batch, batch * size), "bare pass": partial(raw, batch)}
                title = f"All layers of ResNet-50, batch {batch} ({batch * size / 1e6:,.0f} MB)"
                medians = race(title, contenders, rounds, steady=True, ours=len(ours))
                for name, ends in ours.items():
                    first = statistics.median(ends.client("first", batch) for _ in range(rounds))
                    share = first / medians["bare pass"]
                    note(f"first result, {name}", f"{first * 1e3:.1f} ms, {share:.1%} of a bare pass")
            print("Peak memory at batch 8: the server's above a bare pass, and the client's")
            for name, ends in (ours | peers).items():
                note(name, ends.peak(bare_memory))

        # One at a time, because each holds many GB at batch 8.
        for name, how in _FAR_PEERS.items():
            with _far_peer(*how) as peer:
                for batch, rounds in ((1, 7), (8, 2)):
                    contenders = checked(ours | {name: peer}, batch)
                    title = f"All layers of ResNet-50, batch {batch}"
                    race(title, contenders, rounds, warm=False, steady=batch == 1, ours=len(ours))
                note("its peak memory, as above", peer.peak(bare_memory))
