"""Undoes what a model does to itself in `forward`.

Some models grow a cache or rescale a buffer as they run, as dynamic RoPE does. Left in place, that would make one
request's values depend on another's.
"""

import operator
from collections.abc import Callable
from itertools import chain
from typing import Any

import torch
from torch import nn

# Other kinds of dict, such as frozen configs, may refuse to be written to.
_PLAIN = ("builtins", "collections")


class Baseline:
    """What each module's attributes, lists, dicts and buffers hold now."""

    def __init__(self, root: nn.Module) -> None:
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
        # Inference tensors keep no version, and cannot be changed in place outside inference mode.
        self._buffers = [buffer for buffer in root.buffers() if not buffer.is_inference()]
        self._values = [buffer.detach().clone() for buffer in self._buffers]
        self._versions = [buffer._version for buffer in self._buffers]

    def restore(self) -> Callable[[], None]:
        """Puts the model back, and returns a function that makes its changes again."""
        members = self._list_members()
        rebound = len(members) != len(self._members) or not all(map(operator.is_, members, self._members))
        contents = _copies(self._holders) if rebound else None
        if rebound:
            _refill(self._holders, self._contents)
        written = [i for i, buffer in enumerate(self._buffers) if buffer._version != self._versions[i]]
        values = [self._buffers[i].detach().clone() for i in written]
        for i in written:
            self._versions[i] = _overwrite(self._buffers[i], self._values[i])._version

        def redo() -> None:
            if contents is not None:
                _refill(self._holders, contents)
            for i, value in zip(written, values, strict=True):
                _overwrite(self._buffers[i], value)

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


def _overwrite(buffer: torch.Tensor, value: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        return (buffer if buffer.shape == value.shape else buffer.resize_(value.shape)).copy_(value)
