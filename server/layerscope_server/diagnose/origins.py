"""Follows each NaN and infinity of one forward pass from the call that made it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import torch
from torch import nn
from torch.nn.parameter import is_lazy
from torch.utils.weak import WeakIdKeyDictionary

from layerscope.v1.diagnose_pb2 import Fault
from layerscope_server.capture.hooks import Call
from layerscope_server.capture.tree import Site, Tree
from layerscope_server.diagnose.values import (
    has_floats,
    has_nan,
    is_additive_mask,
    is_broken,
    is_meant,
    measured,
    only_minus_inf,
)
from layerscope_server.live.entries import list_entries
from layerscope_server.named import version
from layerscope_server.naming.names import tensor_name

_MOST_LISTED = 16
_UNINITIALISED = frozenset({"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"})
_MASK, _GARBAGE = Fault(), Fault()
"""The origins that are no fault."""


@dataclass(frozen=True)
class Weight:
    key: str
    site: Site
    tensor: torch.Tensor

    @property
    def is_faulty(self) -> bool:
        if not is_broken(self.tensor):
            return False
        return not (is_additive_mask if isinstance(self.tensor, nn.Parameter) else only_minus_inf)(self.tensor)

    def fault(self, cause: Fault.Cause.ValueType) -> Fault:
        return fault_at(self.site, cause, self.key, self.tensor)


def weights(tree: Tree) -> Iterator[Weight]:
    found = (Weight(entry.key, entry.site, entry.tensor) for entry in list_entries(tree.by_path))
    return (weight for weight in found if not is_lazy(weight.tensor))


def fault_at(site: Site, cause: Fault.Cause.ValueType, name: str, tensor: torch.Tensor) -> Fault:
    owner = site.owner
    return Fault(cause=cause, name=name, module=owner.name, module_type=owner.type, output=measured(name, tensor))


def _memory(tensor: torch.Tensor) -> object:
    """What a tensor shares with its views."""
    return tensor.untyped_storage() if tensor.layout == torch.strided and not tensor.is_nested else tensor


@dataclass
class _Before:
    """A call as it began."""

    versions: list[int]
    copy: torch.Tensor | None
    """Of its first input, which is the one that an in-place operation changes."""
    calls: int
    faults: int


class Origins:
    """An observer. Without `operations`, a -inf that a module's own code makes is taken for a mask."""

    def __init__(self, tree: Tree, *, operations: bool = True) -> None:
        self.faults: list[Fault] = []
        """In order of time. Once the model has returned, each says whether it reached the output."""
        self.masks: list[str] = []
        self._tree, self._operations = tree, operations
        self._origins = WeakIdKeyDictionary()
        self._open: dict[Call, _Before] = {}
        self._calls = 0

    def enter(self, call: Call) -> None:
        self._calls += 1
        site, copy = call.site, None
        for keys, tensor in call.inputs if site is self._tree.sites[0] else ():
            if is_broken(tensor):
                name = tensor_name("", 0, True, keys)
                meant = is_additive_mask(tensor) or ("mask" in name.lower() and only_minus_inf(tensor))
                origin = self._mask(name) if meant else self._add(fault_at(site, Fault.CAUSE_INPUT, name, tensor))
                self._origins[_memory(tensor)] = origin
        if call.inputs and (site.op or getattr(site.module, "inplace", not self._operations)):
            first = call.inputs[0][1]
            copy = first.detach().clone() if has_floats(first) and not isinstance(first, nn.Parameter) else None
        self._open[call] = _Before([version(each) for _, each in call.inputs], copy, self._calls, len(self.faults))

    def leave(self, call: Call) -> None:
        before, reached = self._open.pop(call), []
        for keys, tensor in call.outputs:
            if not is_broken(tensor):
                continue
            origin = self._origins.get(_memory(tensor)) if self._calls > before.calls else None
            if origin is None or (origin is _MASK and has_nan(tensor)):
                origin = self._origins[_memory(tensor)] = self._trace_back(call, before, tensor)
            if origin is _GARBAGE and call.site is self._tree.sites[0]:
                origin = self._add(fault_at(call.site, Fault.CAUSE_UNSEEN, tensor_name("", 0, False, keys), tensor))
            reached.append(origin)
        for fault in self.faults if call.site is self._tree.sites[0] else ():
            fault.reaches_output = any(fault is origin for origin in reached)

    @cached_property
    def _weights(self) -> list[Weight]:
        return list(weights(self._tree))

    def _trace_back(self, call: Call, before: _Before, output: torch.Tensor) -> Fault:
        site, name = call.site, call.name or "@output"
        if site.op in _UNINITIALISED:
            return _GARBAGE
        inputs, origins = {}, []
        for index, (keys, tensor) in enumerate(call.inputs):
            value = tensor if index or before.copy is None else before.copy
            if value is not tensor or version(tensor) == before.versions[index]:
                inputs[label := tensor_name(site.name, call.number, True, keys)] = value
                if is_broken(value):
                    origins.append(self._origins.get(_memory(tensor)) or self._adopt(call, label, tensor, value))
        # A module's own code may hand on, unseen, what one of its layers made.
        inherited = [each for each in origins if each.cause] + self.faults[before.faults :][-1:] * (not site.op)
        if inherited:
            return next(fault for fault in self.faults if any(fault is each for each in inherited))
        if any(each is _GARBAGE for each in origins):
            return _GARBAGE
        own = self._own_weights(call)
        if broken := next((each for each in own if each.is_faulty), None):
            return self._add(broken.fault(Fault.CAUSE_PARAMETER))
        if not has_nan(output):
            hidden = not self._operations and not type(site.module).__module__.startswith("torch.nn.")
            if is_meant(site.type, list(inputs.values()), output) or (hidden and only_minus_inf(output)):
                return _MASK if origins else self._mask(name)
        fault = fault_at(site, Fault.CAUSE_OPERATION, name, output)
        shown = [*inputs.items(), *((each.key, each.tensor) for each in own if has_floats(each.tensor))]
        fault.inputs.extend(measured(*each) for each in shown[:_MOST_LISTED] if not each[1].is_meta)
        return self._add(fault)

    def _own_weights(self, call: Call) -> list[Weight]:
        if call.site.op or not call.leaf:
            return []
        module = call.site.module
        # A layer that is training may have just written what it made into its own running statistics.
        own = {id(each) for each in chain(module.parameters(), () if module.training else module.buffers())}
        return [each for each in self._weights if id(each.tensor) in own]

    def _adopt(self, call: Call, label: str, tensor: torch.Tensor, value: torch.Tensor) -> Fault:
        """The origin of an input that no call has made."""
        if weight := next((each for each in self._weights if _memory(each.tensor) is _memory(tensor)), None):
            origin = self._add(weight.fault(Fault.CAUSE_PARAMETER)) if weight.is_faulty else self._mask(weight.key)
        elif self.faults and not self._operations:
            origin = self.faults[-1]
        elif only_minus_inf(value):
            origin = self._mask(label)
        else:
            origin = self._add(fault_at(call.site, Fault.CAUSE_UNSEEN, label, value))
        self._origins[_memory(tensor)] = origin
        return origin

    def _add(self, fault: Fault) -> Fault:
        self.faults.append(fault)
        return fault

    def _mask(self, name: str) -> Fault:
        if len(self.masks) < _MOST_LISTED:
            self.masks.append(name)
        return _MASK
