"""Finds the weights among everything else that a training script saved."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeGuard

import torch

from layerscope_models.checkpoints.keys import is_average, some
from layerscope_models.checkpoints.unpickling import Skipped

MAX_DEPTH = 4

# In order of preference.
_USUAL_KEYS = (
    "state_dict",
    "model_state_dict",
    "model_state",
    "model",
    "module",
    "net",
    "network",
    "weights",
    "params",
)
_BOOKKEEPING = re.compile(r"(^|_)(optim(i[sz]ers?)?|schedulers?|scaler|callbacks|loops|rng)(_|$)|_extra_state$")
_PACKED = "_packed_params._packed_params"


@dataclass(frozen=True)
class Weights:
    entries: Mapping[str, object]
    place: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    passed_over: tuple[str, ...] = ()

    @property
    def note(self) -> str:
        notes = [f"under {'/'.join(self.place)!r}"] if self.place else []
        if self.passed_over:
            notes.append(f"not {some(self.passed_over)}")
        return ", ".join(notes)


def find_weights(saved: object) -> Weights:
    if isinstance(saved, torch.Tensor):
        return Weights({"tensor": saved})
    if isinstance(saved, list | tuple):
        saved = dict(enumerate(saved))
    return _search(saved, MAX_DEPTH, {}) or Weights({})


def _search(node: object, depth: int, seen: dict[int, Weights | None]) -> Weights | None:
    if not isinstance(node, dict) or "param_groups" in node or depth < 0:
        return None
    if id(node) not in seen:  # A pickle can refer to one dict many times over, or to itself.
        seen[id(node)] = None
        entries = {str(key): value for key, value in node.items()}
        inner = {
            key: found
            for key, value in entries.items()
            if (found := _search(value, depth - 1, seen)) and not _BOOKKEEPING.search(key)
        }
        seen[id(node)] = _choose(entries, inner)
    return seen[id(node)]


def _choose(entries: dict[str, Any], inner: dict[str, Weights]) -> Weights | None:
    own = tensors_of(entries)
    if not inner:
        return Weights(entries) if own else None
    # A best accuracy or a generator's state is a tensor too, but has no dotted name and fewer than two axes.
    has_own_weights = any("." in key or tensor.ndim > 1 for key, tensor in own.items())
    plain = [key for key in inner if not is_average(key)] or list(inner)
    chosen = next((key for key in _USUAL_KEYS if key in inner), None)
    if chosen is None and len(plain) == 1 and not has_own_weights:
        chosen = plain[0]
    if chosen is not None:
        found = inner[chosen]
        others = tuple(key for key in inner if key != chosen)
        return Weights(found.entries, (chosen, *found.place), found.groups, others + found.passed_over)
    joined = {f"{group}.{key}": value for group, found in inner.items() for key, value in found.entries.items()}
    if has_own_weights:
        return Weights(entries | joined)
    return Weights(joined, groups=tuple(f"{group}." for group in inner))


def tensors_of(entries: Mapping[str, object]) -> dict[str, torch.Tensor]:
    tensors: dict[str, torch.Tensor] = {}
    for key, value in entries.items():
        if _has_values(value):
            tensors[key] = value
        elif key.endswith(_PACKED) and isinstance(value, tuple):  # A quantised Linear saves a pair.
            pair = zip(("weight", "bias"), value, strict=False)
            tensors |= {key.removesuffix(_PACKED) + name: part for name, part in pair if _has_values(part)}
    return tensors


def extra_state(entries: Mapping[str, object]) -> dict[str, object]:
    return {
        key: value
        for key, value in entries.items()
        if key.endswith("_extra_state") and not isinstance(value, torch.Tensor) and _is_whole(value, set())
    }


def _has_values(value: object) -> TypeGuard[torch.Tensor]:
    return isinstance(value, torch.Tensor) and not value.is_meta and not value.is_nested


def _is_whole(value: object, seen: set[int]) -> bool:
    """Whether no part of it was replaced by a stand-in."""
    if not isinstance(value, dict | list | tuple | set) or id(value) in seen:
        return not isinstance(value, Skipped)
    seen.add(id(value))
    parts = [*value, *value.values()] if isinstance(value, dict) else value
    return all(_is_whole(part, seen) for part in parts)
