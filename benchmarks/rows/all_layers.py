"""Every leaf output of ResNet-50, from a server in another process."""

import statistics
import time
from contextlib import ExitStack
from functools import partial

import layerscope as ls
from benchmarks import models, processes
from benchmarks.peers import flight, floor, handwritten, triton_server
from benchmarks.timing import note, race
from benchmarks.worker import digest, python_of, worker

_IN_THEIR_OWN_ENVIRONMENT = {"Triton": "triton", "MLServer": "mlserver"}


def _first_result(net: ls.Model, x) -> float:
    time.sleep(0.1)
    start = time.perf_counter()
    with net.inspect(x, ls.tensors()) as results:
        next(results)
        return time.perf_counter() - start


def _peak(call, server: processes.Process, client: processes.Process, bare: float) -> str:
    for process in (server, client):
        process.reset_peak()
    before = client.megabytes()
    call()
    return f"{server.family_megabytes() - bare:,.0f} MB, {client.megabytes() - before:,.0f} MB"


def run() -> None:
    with ExitStack() as stack:
        ours = stack.enter_context(processes.layerscope(models.spec("resnet50")))
        net = stack.enter_context(ls.connect(ours.address)).model("resnet50")
        bare = stack.enter_context(processes.started(floor.__name__))
        raw, local, inputs = floor.client(bare.address), models.resnet50(), {n: models.images(n) for n in (1, 8)}
        raw(8)
        bare_memory = bare.megabytes()
        expected = {n: digest(models.hooked_pass(local, x)) for n, x in inputs.items()}
        size = sum(value.nbytes for value in models.hooked_pass(local, inputs[1]).values())

        ends = {"layerscope": (ours, processes.THIS, net.activations)}
        for name, peer in {"hand-written gRPC": handwritten, "Arrow Flight": flight}.items():
            server = stack.enter_context(processes.started(peer.__name__))
            ends[name] = server, processes.THIS, peer.client(server.address)
        for batch, rounds in ((1, 21), (8, 5)):
            contenders = {name: partial(call, inputs[batch]) for name, (_, _, call) in ends.items()}
            assert all(digest(call()) == expected[batch] for call in contenders.values())
            contenders |= {"floor": partial(raw, batch, batch * size), "bare pass": partial(raw, batch)}
            medians = race(
                f"All layers of ResNet-50, batch {batch} ({batch * size / 1e6:,.0f} MB)",
                contenders,
                rounds,
                steady=True,
            )
            first = statistics.median(_first_result(net, inputs[batch]) for _ in range(rounds))
            note(f"first result, {first * 1e3:.1f} ms", f"{first / medians['bare pass']:.0%} of a bare pass")
        print("Peak memory at batch 8: the server's above a bare pass, and what the call adds to the client's")
        for name, (server, client, call) in ends.items():
            note(name, _peak(partial(call, inputs[8]), server, client, bare_memory))

        # One at a time, because each holds many GB at batch 8.
        for name, peer in _IN_THEIR_OWN_ENVIRONMENT.items():
            module = f"benchmarks.peers.{peer}_server"
            with (
                processes.started(module, python=python_of(peer), env=triton_server.ENVIRONMENT) as server,
                worker(peer, module, server.address) as client,
            ):
                for batch, rounds in ((1, 7), (8, 2)):
                    assert client("layers", batch, check=True) == expected[batch]
                    theirs = partial(client, "layers", batch)
                    contenders = {"layerscope": partial(net.activations, inputs[batch]), name: theirs}
                    race(f"All layers of ResNet-50, batch {batch}", contenders, rounds, warm=False)
                note("its peak memory, as above", _peak(theirs, server, processes.Process(client.pid), bare_memory))
