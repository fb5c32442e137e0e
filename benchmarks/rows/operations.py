"""Every module output and functional operation of ResNet-50: ours through the wire, TorchLens in its own process."""

from functools import partial

import layerscope as ls
from benchmarks import inputs, models, processes
from benchmarks.timing import race
from benchmarks.worker import digest, python_of, worker


def run() -> None:
    with (
        processes.layerscope(models.spec("resnet50")) as server,
        ls.connect(server.address) as scope,
        worker(python_of("torchlens"), "benchmarks.peers.torchlens_local") as peer,
    ):
        # A container's output is that of its last leaf or operation, so these are all the distinct tensors.
        ours = partial(scope.model("resnet50").activations, inputs.images(1), ["@leaves", "*:*"])
        assert peer("trace", check=True) == peer("record", check=True) == digest({"fc": ours()["fc"]})
        contenders = {"layerscope": ours} | {f"TorchLens {name}": partial(peer, name) for name in ("trace", "record")}
        race(f"All {len(ours())} module outputs and operations of ResNet-50", contenders, 7)
