"""Tells which parameters someone else's code left random: a factory may load its own weights, or some of them."""

import re
from collections.abc import Callable
from typing import Any
from weakref import WeakSet

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_DRAWS = re.compile(r"rand.*|bernoulli_?|.*(uniform|normal)_?")
_OVERWRITES = {"copy_", "fill_", "zero_", "constant_"}


class Randomness(TorchFunctionMode):
    """While active, follows random numbers from tensor to tensor."""

    def __init__(self) -> None:
        super().__init__()
        self._random: WeakSet[torch.UntypedStorage] = WeakSet()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        for tensor in result if isinstance(result, tuple) else (result,):
            if (storage := _storage(tensor)) is None:
                continue
            sources = args[1:] if name in _OVERWRITES else () if name.startswith("new") or "_like" in name else args
            if _DRAWS.fullmatch(name) or any(_storage(source) in self._random for source in sources):
                self._random.add(storage)
            elif name in _OVERWRITES and tensor.nbytes == storage.nbytes():
                self._random.discard(storage)
        return result

    def random_parameters(self, module: nn.Module) -> list[str]:
        parameters = module.named_parameters()
        return [name for name, value in parameters if nn.parameter.is_lazy(value) or _storage(value) in self._random]


def _storage(value: object) -> torch.UntypedStorage | None:
    if type(value) in (torch.Tensor, nn.Parameter) and isinstance(value, torch.Tensor):
        return value.untyped_storage() if value.layout == torch.strided else None
    return None
