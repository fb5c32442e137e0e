"""The summary of a model with over 1,000 modules."""

from functools import partial

import torch
import torchinfo

import layerscope as ls
from benchmarks import inputs, models, processes
from benchmarks.timing import note, race


def run() -> None:
    local, x = models.deep(), inputs.images(1)
    theirs = partial(
        torchinfo.summary, local, input_data=torch.from_numpy(x), depth=99, verbose=0, device=models.DEVICE
    )
    with processes.layerscope(models.spec("deep")) as server, ls.connect(server.address) as scope:
        net = scope.model("deep")
        net.predict(x)
        server.reset_peak()
        before = server.megabytes()
        assert net.summary(x).total_params == theirs().total_params
        contenders = {
            "layerscope": lambda: str(net.summary(x)),
            "torchinfo, in this process": lambda: str(theirs()),
            "bare pass": partial(models.bare_pass, local, x),
        }
        race(f"Summary of EfficientNetV2-L ({len(net.layers()):,} modules)", contenders, 5)
        note("server's peak memory added", f"{server.megabytes() - before:,.0f} MB")
