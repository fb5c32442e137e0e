"""Puts a model into the state that a pass needs, and takes it out again."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

from torch import nn

from layerscope_server.capture.tree import Tree


@dataclass
class _Override:
    module: Any
    original: Any
    users: int = 0


# Shared by all models, because two of them may share modules: a network and its backbone, say.
_overrides: dict[tuple[int, str], _Override] = {}
_lock = threading.Lock()


def _needed(tree: Tree) -> Iterator[tuple[nn.Module, str, Any]]:
    yield from tree.wrapped
    for module in tree.root.modules():
        # The flag, not eval(): a module may override train() to change its weights, as LoRA layers do.
        if hasattr(module, "training"):
            yield module, "training", False
        attributes = vars(module)
        if isinstance(module, nn.TransformerEncoder):
            # Its layers would otherwise be handed nested tensors, with the padding taken out.
            yield module, "use_nested_tensor", False
        # Compiled code fires no hooks that were added after it first ran.
        if "_compiled_call_impl" in attributes:
            yield module, "_compiled_call_impl", None
        forward = attributes.get("forward")
        if eager := getattr(forward, "_torchdynamo_orig_callable", None):
            yield module, "forward", eager
        elif (id(module), "forward") in _overrides:
            yield module, "forward", forward


def eager_eval(tree: Tree) -> AbstractContextManager[None]:
    """Eval mode, with every module run by plain Python."""
    return overriding(lambda: _needed(tree))


@contextmanager
def overriding(needed: Callable[[], Iterable[tuple[Any, str, Any]]]) -> Iterator[None]:
    """Sets each (object, attribute, value), until the last block that needs it has ended."""
    held = []
    with _lock:
        for module, attribute, value in list(needed()):
            key, original = (id(module), attribute), getattr(module, attribute, value)
            if original is not value or key in _overrides:
                _overrides.setdefault(key, _Override(module, original)).users += 1
                setattr(module, attribute, value)
                held.append(key)
    try:
        yield
    finally:
        with _lock:
            for key in held:
                override = _overrides[key]
                override.users -= 1
                if not override.users:
                    setattr(override.module, key[1], _overrides.pop(key).original)
