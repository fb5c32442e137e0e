"""One contender's client, alone in a process with no torch: `python -m benchmarks.reader KIND ADDRESS`.

In a shared process, what one client has freed decides how many page faults the next one takes.
"""

import sys
import time
from functools import cache
from importlib import import_module

from benchmarks.inputs import images
from benchmarks.worker import answer

batches = cache(images)


def _ours(address: str) -> dict:
    import layerscope as ls

    net = ls.connect(address).model("resnet50")

    def first(batch: int) -> float:
        start = time.perf_counter()
        with net.inspect(batches(batch), ls.tensors()) as results:
            next(results)
            seconds = time.perf_counter() - start
            results.collect()
        return seconds

    return {"layers": lambda batch: net.activations(batches(batch)), "first": first}


def _theirs(kind: str, address: str) -> dict:
    call = import_module(f"benchmarks.peers.{kind}").client(address)
    return {"layers": lambda batch: call(batches(batch))}


if __name__ == "__main__":
    kind, address = sys.argv[1:]
    answer(_ours(address) if kind == "layerscope" else _theirs(kind, address))
