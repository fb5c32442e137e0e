"""The models of the benchmark, with the same weights in every process, and the plain way to hook them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torchvision
from torch import nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def spec(name: str) -> str:
    """How `layerscope serve` names one of the functions here."""
    return f"{name}={__file__}:{name}"


def _seeded(build: Callable[[], nn.Module]) -> nn.Module:
    torch.manual_seed(0)
    return build().eval().to(DEVICE)


def resnet50() -> nn.Module:
    return _seeded(torchvision.models.resnet50)


def resnet18() -> nn.Module:
    return _seeded(torchvision.models.resnet18)


def vgg11() -> nn.Module:
    return _seeded(torchvision.models.vgg11)


def deep() -> nn.Module:
    """1,408 modules."""
    return _seeded(torchvision.models.efficientnet_v2_l)


def convnext() -> nn.Module:
    return _seeded(torchvision.models.convnext_tiny)


def pretrained() -> nn.Module:
    """torchvision's ResNet-50, with trained weights that the model hub has."""
    import timm

    model = resnet50()
    model.load_state_dict(timm.create_model("resnet50.a1_in1k", pretrained=True).state_dict())
    return model


def photo() -> np.ndarray:
    from PIL import Image
    from skimage.data import chelsea

    return torchvision.models.ResNet50_Weights.DEFAULT.transforms()(Image.fromarray(chelsea()))[None].numpy()


@contextmanager
def leaf_hooks(model: nn.Module, take: Callable[[str, torch.Tensor], None]) -> Iterator[None]:
    calls: dict[str, int] = {}

    def hook(name: str) -> Callable[..., None]:
        def call(_module: nn.Module, _input: object, output: torch.Tensor) -> None:
            number = calls[name] = calls.get(name, -1) + 1
            take(f"{name}#{number}" if number else name, output)

        return call

    leaves = [(name, module) for name, module in model.named_modules() if not list(module.children())]
    handles = [module.register_forward_hook(hook(name)) for name, module in leaves]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def bare_pass(model: nn.Module, x: np.ndarray) -> torch.Tensor:
    with torch.no_grad():
        return model(torch.from_numpy(x).to(DEVICE)).cpu()


def hooked_pass(model: nn.Module, x: np.ndarray, reduce: Callable[[torch.Tensor], object] | None = None) -> dict:
    """Each leaf's output, copied before an in-place operation can change it, or `reduce` of it."""
    values: dict[str, object] = {}
    reduce = reduce or (lambda output: output.to("cpu", copy=True).numpy())
    with leaf_hooks(model, lambda name, output: values.__setitem__(name, reduce(output))):
        bare_pass(model, x)
    return values


def assert_equal(got, expected) -> None:
    assert list(got) == list(expected)
    assert all(np.array_equal(np.asarray(got[name]), value) for name, value in expected.items())
