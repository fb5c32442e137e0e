"""Statistics and histograms of activations and of parameters. The peers run in this process."""

from functools import partial

import numpy as np
import torch

import layerscope as ls
from benchmarks import inputs, models, processes
from benchmarks.timing import race


def torch_stats(tensor: torch.Tensor) -> tuple:
    low, high = (value.item() for value in tensor.aminmax())
    return low, high, tensor.mean().item(), tensor.std(correction=0).item(), tensor.histc(50, low, high).cpu()


def numpy_stats(tensor: torch.Tensor) -> tuple:
    array = tensor.cpu().numpy()
    return array.min(), array.max(), array.mean(), array.std(), np.histogram(array, 50)[0]


def assert_close(ours, theirs) -> None:
    assert list(ours) == list(theirs)
    for name, stats in ours.items():
        np.testing.assert_allclose(
            (stats.min, stats.max, stats.mean, stats.std), theirs[name][:4], rtol=1e-3, atol=1e-5
        )


def run() -> None:
    specs = models.spec("resnet50"), models.spec("vgg11")
    with processes.layerscope(*specs) as server, ls.connect(server.address) as scope:
        net, local, x = scope.model("resnet50"), models.resnet50(), inputs.images(8)
        contenders = {
            "layerscope": partial(net.stats, x),
            "torch in the hook, with histc": partial(models.hooked_pass, local, x, torch_stats),
            "numpy in the hook": partial(models.hooked_pass, local, x, numpy_stats),
            "bare pass": partial(models.bare_pass, local, x),
        }
        assert_close(net.stats(x), models.hooked_pass(local, x, torch_stats))
        race("Stats and histograms of all layers of ResNet-50, batch 8", contenders, 5)

        net, state = scope.model("vgg11"), models.vgg11().state_dict()
        contenders = {
            "layerscope": net.parameters,
            "torch": lambda: {key: torch_stats(value) for key, value in state.items()},
            "numpy": lambda: {key: numpy_stats(value) for key, value in state.items()},
        }
        assert_close(net.parameters(), contenders["torch"]())
        race("Parameter stats of VGG-11", contenders, 5)
