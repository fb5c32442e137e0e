"""Tensor names, `path[#call][@input][/key…]`, and finding the tensors inside a nested value."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch

Keys = tuple[str, ...]
Found = list[tuple[Keys, torch.Tensor]]

_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%:#@/"}
_MAX_NESTING = 16


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def call_name(module: str, call: int) -> str:
    return f"{module}#{call}" if call else module


def tensor_name(module: str, call: int, is_input: bool, keys: Keys) -> str:
    """`module` and `keys` are already escaped. The model itself is the module ""."""
    side = "@input" if is_input else "" if module else "@output"
    return "/".join((call_name(module, call) + side, *keys))


def tensors_in(value: Any, keys: Keys = ()) -> Found:
    """Each tensor inside tuples, lists, dicts and dataclasses, with its escaped keys. Other leaves are skipped."""
    if isinstance(value, torch.Tensor):
        return [(keys, value)]
    items: Any
    if value is None or len(keys) > _MAX_NESTING:
        return []
    if isinstance(value, tuple | list):
        items = enumerate(value)
    elif isinstance(value, Mapping):
        items = value.items()
    elif dataclasses.is_dataclass(value):
        items = ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    else:
        return []
    return [found for key, item in items for found in tensors_in(item, (*keys, escape(str(key))))]


def tensors_in_call(args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Found:
    """The tensors among a call's arguments, by position or keyword. A first argument that has them all needs no key."""
    if len(args) == 1 and not kwargs:
        return tensors_in(args[0])
    found = tensors_in(args) + tensors_in(kwargs)
    if args and all(keys[0] == "0" for keys, _ in found):
        return [(keys[1:], tensor) for keys, tensor in found]
    return found


def map_tensors(value: Any, change: Callable[[torch.Tensor], torch.Tensor]) -> Any:
    """A copy of a model's arguments with each tensor changed."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: map_tensors(item, change) for key, item in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_tensors(item, change) for item in value)
    return value
