"""Sees optimisers step. That is when gradients are complete: accumulated, reduced across ranks and unscaled."""

import inspect
import sys
import threading
from collections.abc import Callable
from functools import cache
from types import FrameType
from typing import Any

import torch
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

Listener = Callable[[Optimizer], None]

_listeners: list[Listener] = []
_stepping: set[int] = set()


def _announce(optimiser: Optimizer) -> None:
    _stepping.add(threading.get_ident())
    for listener in tuple(_listeners):
        listener(optimiser)


def _before_step(optimiser: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if not _listeners or not callable(closure):
        return _announce(optimiser)
    announce = torch.compiler.disable(_announce)

    # The pass and its `backward` are still to come, inside the step.
    def announced(*given: Any, **named: Any) -> Any:
        loss = closure(*given, **named)
        announce(optimiser)
        return loss

    return ((args[0], announced, *args[2:]), kwargs) if len(args) > 1 else (args, kwargs | {"closure": announced})


@cache
def _hook_optimisers() -> None:
    # For good: removing a hook can raise in a thread that is stepping.
    register_optimizer_step_pre_hook(torch.compiler.disable(_before_step))


def follow_updates(listener: Listener) -> Callable[[], None]:
    """Calls `listener` just before any optimiser changes its parameters. The result undoes that."""
    _hook_optimisers()
    _listeners.append(listener)
    return lambda: _listeners.remove(listener)


def is_updating() -> bool:
    """Whether an optimiser is at work. The stacks tell, where a hook after the step would miss one that raised."""
    source, frames = inspect.getfile(Optimizer), sys._current_frames()
    for thread in tuple(_stepping):
        frame: FrameType | None = frames.get(thread)
        while frame:
            if frame.f_code.co_filename == source:
                return True
            frame = frame.f_back
    return False


def parameter_ids(optimiser: Optimizer) -> set[int]:
    return {id(parameter) for group in optimiser.param_groups for parameter in group["params"]}
