"""Undoes what a model does to itself in `forward`.

Some models grow a cache or rescale a buffer as they run, as dynamic RoPE does. Left in place, that would make one
request's values depend on another's.

Weights are too large to keep a copy of. So a pass that changes them is not undone at all: RWKV rescales its weights
once and sets a flag, and with only the flag put back it would rescale them on every pass.
"""

import operator
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import nn

# Other kinds of dict, such as frozen configs, may refuse to be written to.
_PLAIN = ("builtins", "collections")
_GLANCED = 8  # Values along each axis of a weight.
_COMPARED_BYTES = 1 << 20  # A write through `.data` leaves the version alone, and shows only in the values.


class _Saved(NamedTuple):
    memory: torch.Tensor
    values: torch.Tensor
    version: int

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "_Saved":
        return cls(tensor.data, tensor.detach().clone(), tensor._version)

    def differs(self, tensor: torch.Tensor) -> bool:
        if tensor._version != self.version or tensor.data_ptr() != self.memory.data_ptr():
            return True
        return tensor.nbytes <= _COMPARED_BYTES and not torch.equal(tensor, self.values)

    def put_back(self, tensor: torch.Tensor) -> None:
        """The version too, or autograd would take another pass's turn for a change to what this one has saved."""
        tensor.data = self.memory.copy_(self.values) if self.memory.is_contiguous() else self.values.clone()
        torch._C._autograd._unsafe_set_version_counter((tensor,), (self.version,))


class _Glance(NamedTuple):
    """A few values from all over a weight, which show a write that went through `.data`."""

    place: tuple[int, int]
    bits: torch.Tensor

    @classmethod
    def of(cls, weight: torch.Tensor) -> "_Glance":
        spread = weight.detach()[tuple(slice(None, None, -(-size // _GLANCED)) for size in weight.shape)]
        return cls(
            (weight.data_ptr(), weight._version),
            spread.clone(memory_format=torch.contiguous_format).view(-1).view(torch.uint8),
        )

    def differs(self, weight: torch.Tensor) -> bool:
        now = _Glance.of(weight)
        return now.place != self.place or not torch.equal(now.bits, self.bits)


def _is_plain(tensor: torch.Tensor) -> bool:
    # Inference tensors cannot be changed in place outside inference mode.
    return tensor.layout == torch.strided and not (tensor.is_inference() or tensor.is_meta or tensor.is_quantized)


def _other_state(module: nn.Module) -> list[torch.Tensor]:
    """Tensors that are plain attributes, and the table of an embedding that renormalises its rows as they are read."""
    plain = [each for each in vars(module).values() if isinstance(each, torch.Tensor) and each.is_leaf]
    renormalises = isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.max_norm
    return [*plain, module.get_parameter("weight")] if renormalises else plain


class Baseline:
    """What each module's attributes, lists, dicts and tensors, but for its weights, hold now."""

    def __init__(self, root: nn.Module) -> None:
        self._root = root
        self._note()

    def _note(self) -> None:
        root = self._root
        self._dicts: list[dict[Any, Any]] = []
        self._lists: list[list[Any]] = []
        for module in root.modules():
            self._dicts.append(vars(module))
            for name, value in vars(module).items():
                if isinstance(value, list):
                    self._lists.append(value)
                elif isinstance(value, dict) and "hook" not in name and type(value).__module__ in _PLAIN:
                    self._dicts.append(value)
        self._holders: list[Any] = [*self._dicts, *self._lists]
        self._contents = _copies(self._holders)
        self._members = self._list_members()
        kept = [*root.buffers(), *(each for module in root.modules() for each in _other_state(module))]
        unique = {id(each): each for each in kept if _is_plain(each)}
        self._tensors = list(unique.values())
        weights = (each for each in root.parameters() if type(each) is nn.Parameter and id(each) not in unique)
        self._weights = [(each, _Glance.of(each)) for each in weights if _is_plain(each) and each.numel()]
        self._saved = list(map(_Saved.of, self._tensors))

    def restore(self) -> Callable[[], None]:
        """Puts the model back, and returns a function that makes its changes again."""
        members = self._list_members()
        rebound = len(members) != len(self._members) or not all(map(operator.is_, members, self._members))
        written = [(each, saved) for each, saved in zip(self._tensors, self._saved, strict=True) if saved.differs(each)]
        if (rebound or written) and any(glance.differs(weight) for weight, glance in self._weights):
            self._note()
            return lambda: None
        contents = _copies(self._holders) if rebound else None
        if rebound:
            _refill(self._holders, self._contents)
        later = [(tensor, _Saved.of(tensor)) for tensor, _ in written]
        for tensor, saved in written:
            saved.put_back(tensor)

        def redo() -> None:
            if contents is not None:
                _refill(self._holders, contents)
            for tensor, saved in later:
                saved.put_back(tensor)

        return redo

    def _list_members(self) -> list[Any]:
        return [*chain.from_iterable(map(dict.values, self._dicts)), *chain.from_iterable(self._lists)]


def _copies(holders: list[Any]) -> list[Any]:
    return [list(holder) if isinstance(holder, list) else dict(holder) for holder in holders]


def _refill(holders: list[Any], contents: list[Any]) -> None:
    # Key by key, since other threads read these dicts to list layers and parameters.
    for holder, content in zip(holders, contents, strict=True):
        if isinstance(holder, list):
            holder[:] = content
            continue
        for key in holder.keys() - content.keys():
            del holder[key]
        for key, value in content.items():
            holder[key] = value
