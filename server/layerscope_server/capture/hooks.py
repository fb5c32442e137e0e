"""The hooks on a model. They hold no state: each hands its call to whichever trace runs on the calling thread."""

import threading
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import torch
from torch import nn

from layerscope.errors import InvalidInput
from layerscope_server.capture.tree import Site, Tree
from layerscope_server.naming.names import call_name
from layerscope_server.naming.nested import Found, tensors_in, tensors_in_call, with_tensors

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass(eq=False, slots=True)
class Call:
    """One call of one module."""

    site: Site
    number: int
    inputs: Found
    outputs: Found = field(default_factory=list)
    leaf: bool = True
    """It has run no other module. Final once it has returned."""
    replaced: bool = False
    """An observer has put other tensors into `inputs` or `outputs`, which the pass is to go on with."""
    edited: bool = False
    """Their values differ too."""
    copied: Sequence[tuple[Sized, int]] = ()
    """The lists and dicts that were copied to hold replaced inputs, with their lengths."""

    @property
    def name(self) -> str:
        return call_name(self.site.name, self.number)


class Observer(Protocol):
    def enter(self, call: Call) -> None: ...

    def leave(self, call: Call) -> None: ...


class Interrupt(BaseException):
    """Carries an observer's exception out through the model, past any `except Exception` in its `forward`."""


class Trace:
    """The calls of one pass."""

    def __init__(self, tree: Tree, observer: Observer) -> None:
        self.tree = tree
        self.stack: list[Call] = []
        self.counts: dict[Site, int] = {}
        self.observing = False
        """The observer is at work, and its own operations are not the model's."""
        self._observer = observer

    def enter(self, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments | None:
        """The arguments to go on with, if the observer has changed them."""
        number = self.counts.get(site, 0)
        self.counts[site] = number + 1
        if self.stack and not site.op:
            self.stack[-1].leaf = False
        call = Call(site, number, tensors_in_call(args, kwargs))
        self.stack.append(call)
        if not self._observe(self._observer.enter, call):
            return None
        tensors = (tensor for _, tensor in call.inputs)
        changed = with_tensors(args, tensors), with_tensors(kwargs, tensors)
        pairs = zip((*args, *kwargs.values()), (*changed[0], *changed[1].values()), strict=True)
        call.copied = [(new, len(new)) for old, new in pairs if new is not old and isinstance(new, list | dict)]
        return changed

    def leave(self, site: Site, output: Any) -> Any:
        """The output to go on with, if the observer has changed it."""
        # Calls above it raised, and the model caught that.
        while (call := self.stack.pop()).site is not site:
            pass
        if call.copied and any(len(copy) != length for copy, length in call.copied):
            raise Interrupt from InvalidInput(
                f"{call.name} adds to a list or dict that it is given, and an edit or a gradient at its input would "
                "hide that from its caller; choose the layer that made the input"
            )
        call.outputs, call.edited = tensors_in(output), False
        if not self._observe(self._observer.leave, call):
            return None
        return with_tensors(output, (tensor for _, tensor in call.outputs))

    def _observe(self, observe: Callable[[Call], None], call: Call) -> bool:
        self.observing, call.replaced = True, False
        try:
            observe(call)
        except Exception as error:
            raise Interrupt from error
        finally:
            self.observing = False
        return call.replaced


class _Current(threading.local):
    trace: Trace | None = None


_current = _Current()


def current_trace() -> Trace | None:
    return _current.trace


@contextmanager
def tracing(trace: Trace | None) -> Iterator[None]:
    outer, _current.trace = _current.trace, trace
    try:
        yield
    finally:
        _current.trace = outer


def is_transformed() -> bool:
    """Under `vmap` and its kin, a tensor stands for many, and has no memory to read."""
    return torch._C._functorch.peek_interpreter_stack() is not None


def _trace_of(tree: Tree) -> Trace | None:
    return trace if (trace := _current.trace) and trace.tree is tree and not is_transformed() else None


def _before(tree: Tree, site: Site, _: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None) -> Any:
    return trace.enter(site, args, kwargs or {}) if (trace := _trace_of(tree)) else None


def _after(tree: Tree, site: Site, _: nn.Module, __: tuple[Any, ...], output: Any) -> Any:
    return trace.leave(site, output) if (trace := _trace_of(tree)) else None


def add_hooks(tree: Tree) -> ExitStack:
    """Hooks every module but the root, which the pass reports itself. Closing the result removes them."""
    hooks = ExitStack()
    for site in tree.sites[1:]:
        if not site.scripted:
            # Through the base class: a TorchScript module refuses hooks, yet fires them when Python calls it.
            before = nn.Module.register_forward_pre_hook(site.module, partial(_before, tree, site), with_kwargs=True)
            hooks.callback(before.remove)
            hooks.callback(nn.Module.register_forward_hook(site.module, partial(_after, tree, site)).remove)
    return hooks
