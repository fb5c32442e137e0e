"""Every leaf output of ResNet-50, from a server in another process."""

import statistics
import time
from contextlib import ExitStack
from functools import partial

import layerscope as ls
from benchmarks import models, processes
from benchmarks.peers import flight, floor, handwritten
from benchmarks.timing import note, race


def _first_result(net: ls.Model, x) -> float:
    time.sleep(0.1)
    start = time.perf_counter()
    with net.inspect(x, ls.tensors()) as results:
        next(results)
        return time.perf_counter() - start


def run() -> None:
    with ExitStack() as stack:
        servers = {"layerscope": stack.enter_context(processes.layerscope(models.spec("resnet50")))}
        net = stack.enter_context(ls.connect(servers["layerscope"].address)).model("resnet50")
        calls = {"layerscope": net.activations}
        for name, peer in {"hand-written gRPC": handwritten, "Arrow Flight": flight}.items():
            servers[name] = stack.enter_context(processes.started(peer.__name__))
            calls[name] = peer.client(servers[name].address)
        bare = stack.enter_context(processes.started(floor.__name__))
        raw, local = floor.client(bare.address), models.resnet50()
        raw(8)
        bare_memory = bare.megabytes()
        for batch, rounds in ((1, 15), (8, 7)):
            x = models.images(batch)
            expected = models.hooked_pass(local, x)
            for call in calls.values():
                models.assert_equal(call(x), expected)
            size = sum(value.nbytes for value in expected.values())
            del expected
            contenders = {name: partial(call, x) for name, call in calls.items()}
            contenders |= {"floor": partial(raw, batch, size), "bare pass": partial(raw, batch)}
            medians = race(f"All layers of ResNet-50, batch {batch} ({size / 1e6:,.0f} MB)", contenders, rounds)
            first = statistics.median(_first_result(net, x) for _ in range(rounds))
            note(f"first result, {first * 1e3:.1f} ms", f"{first / medians['bare pass']:.0%} of a bare pass")
        for name, server in servers.items():
            note(f"server's peak above a bare pass: {name}", f"{server.megabytes() - bare_memory:,.0f} MB")
