"""ResNet-50 at batch 32 on a GPU. It needs no network, and skips a peer that is not installed."""

from contextlib import ExitStack
from functools import partial
from importlib.util import find_spec

import layerscope as ls
from benchmarks import inputs, models, processes
from benchmarks.rows.stats import assert_close, torch_stats
from benchmarks.timing import race


def run(batch: int = 32, *, device: str = "cuda") -> None:
    if device != models.DEVICE:
        print("\nThe GPU rows are skipped: there is no GPU")
        return
    local, x = models.resnet50(), inputs.images(batch)
    with ExitStack() as stack:
        server = stack.enter_context(processes.layerscope(models.spec("resnet50")))
        net = stack.enter_context(ls.connect(server.address)).model("resnet50")
        sharing = stack.enter_context(ls.connect(server.address, shared_memory=True)).model("resnet50")
        contenders = {"layerscope, shared memory": partial(sharing.activations, x)}
        contenders["layerscope, gRPC alone"] = partial(net.activations, x)
        if find_spec("pyarrow"):
            from benchmarks.peers import flight

            peer = stack.enter_context(processes.started(flight.__name__))
            contenders["Arrow Flight, hooks with .cpu()"] = partial(flight.client(peer.address), x)
        contenders["local hooks with .cpu()"] = partial(models.hooked_pass, local, x)
        for each in (sharing, net):
            models.assert_equal(each.activations(x), models.hooked_pass(local, x))
        race(f"All layers of ResNet-50 on {device}, batch {batch}", contenders, 3, ours=2)

        theirs = partial(models.hooked_pass, local, x, torch_stats)
        assert_close(net.stats(x), theirs())
        contenders = {"layerscope": partial(net.stats, x), "hooks with .item() and histc": theirs}
        race(
            f"Stats of all layers on {device}, batch {batch}",
            contenders | {"bare pass": partial(models.bare_pass, local, x)},
            5,
        )
