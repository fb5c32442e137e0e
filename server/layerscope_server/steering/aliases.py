"""Keeps a pass true to its model when an edit or a gradient puts a copy in a tensor's place.

The model may hold the same memory under another name, and count on an in-place operation reaching both.
"""

from collections.abc import Callable
from typing import NamedTuple
from weakref import ref

import torch

from layerscope.errors import InvalidInput
from layerscope_server.capture.hooks import Call
from layerscope_server.named import version
from layerscope_server.naming.nested import Found

_KEEP_NO_RESULT = ("setitem", "add", "sub")  # Autograd does not need what these give, so it may be overwritten.


def _whole(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor._base is None else tensor._base


class _Pair(NamedTuple):
    name: str
    original: ref[torch.Tensor]
    copy: ref[torch.Tensor]
    shadow: torch.Tensor
    """Shares the copy's count of changes, and outlasts it."""
    versions: tuple[int, int]
    must_be_used: bool


class Aliases:
    def __init__(self) -> None:
        self._given: dict[Call, list[tuple[torch.Tensor, torch.Tensor, int]]] = {}
        self._pairs: list[_Pair] = []

    def was_written(self, call: Call, tensor: torch.Tensor) -> bool:
        """Whether `tensor` is an input that the call has changed in place."""
        return any(tensor is used and version(used) != before for _, used, before in self._given.get(call, ()))

    def enter(self, call: Call, change: Callable[[Call], None]) -> None:
        before = list(call.inputs)
        change(call)
        self._given[call] = [(old, new, version(new)) for (_, old), (_, new) in zip(before, call.inputs, strict=True)]
        self._check()

    def leave(self, call: Call, change: Callable[[Call], None]) -> None:
        before = list(call.outputs)
        change(call)
        self._check()
        self._follow_outputs(call, before)
        for original, copy, was in self._given.pop(call):
            if copy is not original and version(copy) != was and call.site.path:
                original.copy_(copy)
                self._watch(call, original, copy)

    def _follow_outputs(self, call: Call, before: Found) -> None:
        for index, ((keys, old), (_, new)) in enumerate(zip(before, call.outputs, strict=True)):
            if new is old:
                continue
            # The caller of an in-place operation may never look at its result.
            edited_in_place = call.edited and self.was_written(call, old)
            if edited_in_place and (not old.requires_grad or call.site.op in _KEEP_NO_RESULT):
                call.outputs[index] = keys, old.copy_(new)
            elif any(_whole(old) is _whole(used) for _, used in call.inputs):
                self._watch(call, old, new, must_be_used=edited_in_place)

    def _watch(self, call: Call, original: torch.Tensor, copy: torch.Tensor, *, must_be_used: bool = False) -> None:
        both = _whole(original), _whole(copy)
        self._pairs.append(
            _Pair(
                call.name, ref(both[0]), ref(both[1]), copy.detach(), (version(original), version(copy)), must_be_used
            )
        )

    def _check(self) -> None:
        """Once the model has let go of either one, the two can no longer disagree."""
        pairs, self._pairs = self._pairs, []
        for pair in pairs:
            if (original := pair.original()) is None:
                continue
            gone, written = pair.copy() is None, version(pair.shadow) != pair.versions[1]
            if gone and not (written or pair.must_be_used):
                continue
            if gone or written or version(original) != pair.versions[0]:
                raise InvalidInput(
                    f"{pair.name} shares its memory with a tensor that the model changes in place, so an edit or a "
                    "gradient there would change what the model computes; choose the layer before it or after it"
                )
            self._pairs.append(pair._replace(must_be_used=False))
