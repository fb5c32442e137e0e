"""The tensors inside tuples, lists, dicts and dataclasses, each with the keys that lead to it."""

import copy
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from layerscope_server.naming.names import Keys, escape

Found = list[tuple[Keys, torch.Tensor]]

_MAX_NESTING = 16


def _items(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, tuple | list):
        return enumerate(value)
    if isinstance(value, Mapping):
        return value.items()
    if dataclasses.is_dataclass(value):
        return ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    return ()


def tensors_in(value: Any, keys: Keys = ()) -> Found:
    """Each tensor inside tuples, lists, dicts and dataclasses, with its escaped keys. Other leaves are skipped."""
    if isinstance(value, torch.Tensor):
        return [(keys, value)]
    if value is None or isinstance(value, int | float | str) or len(keys) > _MAX_NESTING:
        return []
    return [found for key, item in _items(value) for found in tensors_in(item, (*keys, escape(str(key))))]


def tensors_in_call(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Found:
    """The tensors among a call's arguments, by position or keyword. A first argument that has them all needs no key."""
    if len(args) == 1 and not kwargs:
        return tensors_in(args[0])
    found = tensors_in(args) + tensors_in(kwargs)
    if args and all(keys[0] == "0" for keys, _ in found):
        return [(keys[1:], tensor) for keys, tensor in found]
    return found


def with_tensors(value: Any, tensors: Iterator[torch.Tensor], depth: int = 0) -> Any:
    """`value` with `tensors` in place of those that `tensors_in` finds. Containers are copied where they change."""
    if isinstance(value, torch.Tensor):
        return next(tensors)
    old = dict(_items(value)) if depth <= _MAX_NESTING else {}
    new = {key: with_tensors(item, tensors, depth + 1) for key, item in old.items()}
    changed = [key for key in old if new[key] is not old[key]]
    if not changed:
        return value
    if isinstance(value, tuple):
        return type(value)(*new.values()) if hasattr(value, "_make") else type(value)(new.values())
    other: Any = copy.copy(value)
    for key in changed:
        if isinstance(value, list | Mapping):
            other[key] = new[key]
        else:
            object.__setattr__(other, key, new[key])
    return other


def map_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A copy of a model's arguments with each tensor changed."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: map_tensors(item, change) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_tensors(item, change) for item in value)
    return value
