"""Sees a module's calls without hooks, which would not leave a training run as it was.

Hooks go into copies and saved files, cannot be changed safely from another thread, switch off fused paths, and get
traced by `torch.compile`. A tap stands in the slot that `nn.Module.__call__` consults first, and does none of that.
"""

import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import nn
from torch._C._dynamo.eval_frame import get_eval_frame_callback

FAILED = object()
"""The output of a call that raised."""

Leave = Callable[[Any], None]
Listener = Callable[[tuple[Any, ...], dict[str, Any], bool], Leave | None]
"""Is given a call's arguments, and whether `torch.compile` is at work around it. Its result is given the output."""

_SLOT = "_compiled_call_impl"
_lock = threading.Lock()


class _Tap:
    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.compiled: Callable[..., Any] | None = vars(module).get(_SLOT)
        self.listeners: tuple[Listener, ...] = ()
        self._uncompiled = _keep_from_compiler()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        call = self.compiled or self.module._call_impl
        if torch.compiler.is_compiling():
            return call(*args, **kwargs)
        # DataParallel's replicas share the attributes of their original, and the slot is not told whose call it is.
        caller = sys._getframe(1).f_locals.get("self", self.module)
        if caller is not self.module and not self.compiled:
            return caller._call_impl(*args, **kwargs)
        # A call during `backward` is gradient checkpointing's recomputation.
        if torch._C._current_graph_task_id() != -1 or torch._C._get_tracing_state():
            return call(*args, **kwargs)
        compiling = bool(get_eval_frame_callback())
        enter, leave = self._uncompiled if compiling else (_enter, _leave)
        leaves, output = enter(self.listeners, args, kwargs, compiling), FAILED
        try:
            output = call(*args, **kwargs)
        finally:
            if leaves:
                leave(leaves, output)
        return output

    def __reduce__(self) -> tuple[Any, ...]:
        """`nn.Module` leaves the slot out of copies and files. Where a subclass does not, they get None."""
        return type(None), ()


def _enter(listeners: tuple[Listener, ...], *call: Any) -> list[Leave]:
    return [leave for listener in listeners if (leave := listener(*call))]


def _leave(leaves: list[Leave], output: Any) -> None:
    for leave in leaves:
        leave(output)


@cache
def _keep_from_compiler() -> tuple[Any, Any]:
    """The compiler passes over a tap's own frame, and starts at `forward` as it would without one."""
    from torch._dynamo.eval_frame import skip_code  # Slow to import, and only attached models need it.

    skip_code(_Tap.__call__.__code__)
    torch.jit._recursive.ignored_attributes.append(_SLOT)  # TorchScript would fail on the slot's annotation.
    return torch.compiler.disable(_enter), torch.compiler.disable(_leave)


def tap(module: nn.Module, listener: Listener) -> Callable[[], None]:
    """Safe from any thread. The result undoes it, and is for a time when the module is not being called."""
    with _lock:
        found = vars(module).get(_SLOT)
        placed = vars(module)[_SLOT] = found if isinstance(found, _Tap) else _Tap(module)
        placed.listeners += (listener,)

    def remove() -> None:
        with _lock:
            placed.listeners = tuple(each for each in placed.listeners if each is not listener)
            if not placed.listeners and vars(module).get(_SLOT) is placed:
                if placed.compiled:
                    vars(module)[_SLOT] = placed.compiled
                else:
                    del vars(module)[_SLOT]

    return remove


def is_compiled(module: nn.Module) -> bool:
    """By `torch.compile(module)`, `module.compile()`, or a compiled `forward`."""
    slot = vars(module).get(_SLOT)
    compiled = slot.compiled if isinstance(slot, _Tap) else slot
    forward = getattr(module, "forward", None)
    decorated = hasattr(forward, "_torchdynamo_orig_callable") and not hasattr(forward, "_torchdynamo_disable")
    return compiled is not None or decorated or "_orig_mod" in module._modules
