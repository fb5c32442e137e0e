"""Follows a script's calls of its model and the updates of its weights, and tells the watchers."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.optim import Optimizer

from layerscope.errors import Unavailable
from layerscope.v1 import part_pb2
from layerscope_server.capture.hooks import current_trace, tracing
from layerscope_server.capture.resident import Resident
from layerscope_server.capture.tree import Site, unwrap
from layerscope_server.delivery.outbox import Cancelled, Outbox
from layerscope_server.hosting.catalogue import describe
from layerscope_server.layout.survey import traits
from layerscope_server.live.layers import Layers, entrance_of
from layerscope_server.live.onlooker import Onlooker
from layerscope_server.live.plan import Plan
from layerscope_server.live.snapshots import Snapshots
from layerscope_server.live.step import Tick
from layerscope_server.live.taps import Leave, tap
from layerscope_server.live.updates import follow_updates, parameter_ids
from layerscope_server.live.watcher import Watcher, unseen_calls
from layerscope_server.probes.base import Order

T = TypeVar("T", bound=Onlooker)


def _untraced(method: Callable[..., None], *args: Any) -> None:
    """What one watcher computes is no operation of the model, for another that follows those."""
    if current_trace():
        with tracing(None):
            method(*args)
    else:
        method(*args)


class Follower:
    def __init__(self, module: nn.Module, resident: Resident) -> None:
        self.watchers: tuple[Onlooker, ...] = ()
        self.steps = 0
        self.strays = 0
        """Calls of the model's layers that were no part of a call of the model."""
        self._resident = resident
        self._root, self._entrance = unwrap(module), entrance_of(module)
        self._snapshots = Snapshots(self._root)
        self.state = self._snapshots.take
        # Another thread holds this only to add or remove a watcher, which involves no client.
        self._lock = threading.RLock()
        self._calling = threading.Lock()
        self._caller: int | None = None
        self._tracers: Sequence[Onlooker] = ()
        self._layers: Layers | None = None
        self._layer_users = 0
        self._optimisers: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()  # `steps` at each one's last update.
        self._foreign: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()  # Each one's number of groups.
        self._optimised = False
        self._unseen = 1  # Updates in a row with no call before them. A lone one among calls proves nothing.
        self._closed = False
        self._during_call = ExitStack()
        self._undo = ExitStack()
        self._undo.callback(tap(self._entrance, self._on_call))
        self._undo.callback(follow_updates(self._on_update))

    @contextmanager
    def watching(self, orders: Sequence[Order], every: int, outbox: Outbox) -> Iterator[Watcher]:
        """Checks the orders, sends the stream's first part, and watches until the block ends."""
        traits(self._resident)  # Worked out once, and better here than on the training thread.

        def make(layers: Layers) -> Watcher:
            return Watcher(Plan(self._resident, layers, orders), every, outbox, orders[0].limits.queue_bytes)

        with self.following(make) as watcher:
            yield watcher

    @contextmanager
    def following(self, make: Callable[[Layers], T]) -> Iterator[T]:
        with ExitStack() as stack:
            with self._lock:
                if self._closed:
                    raise Unavailable(f"the script of {self._resident.name} has closed its handle; attach it again")
                if self._layers and self._layers.have_changed():
                    self._untap_layers()
                layers = self._layers = self._layers or Layers(self._entrance, self._on_layer)
                self._layer_users += 1
            stack.callback(self._release_layers)
            watcher = make(layers)
            stack.callback(self._remove, watcher)
            # In one go, so that a client which has the first part misses no step after it. The outbox is empty.
            with self._lock:
                self.watchers += (watcher,)
                watcher.outbox.put_parts(part_pb2.Part(start=describe(self._resident)))
                if self._closed:
                    watcher.close()
            yield watcher

    def _release_layers(self) -> None:
        with self._lock:
            self._layer_users -= 1

    def _remove(self, watcher: Onlooker) -> None:
        with self._lock:
            self.watchers = tuple(each for each in self.watchers if each is not watcher)
            watcher.fail(Cancelled())

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for watcher in self.watchers:
                watcher.close()
            self._undo.close()
            self._untap_layers()

    def forget(self) -> None:
        """In a forked child, where the watchers' threads are gone and any lock may be held."""
        self._closed, self.watchers, self._tracers = True, (), ()

    def _untap_layers(self) -> None:
        if self._layers:
            self._layers.untap()
        self._layers = None

    def _tick(self, *, records: bool) -> Tick | None:
        """Counts a step. None if nobody watches."""
        self.steps += 1
        if self.watchers:
            return Tick(self.steps - 1, self._root.training, records, self._optimised)
        if self._layers:
            with self._lock:
                if not self._layer_users:
                    self._untap_layers()
        return None

    def _on_call(self, args: tuple[Any, ...], kwargs: dict[str, Any], compiled: bool) -> Leave | None:
        if self._closed or self._caller == threading.get_ident():
            return None
        if not self._calling.acquire(blocking=False):
            self.steps += 1  # Another thread's call is under way, and only one is watched at a time.
            return None
        try:
            self._unseen = 0
            self._snapshots.serve()
            watchers: Sequence[Onlooker] = ()
            if tick := self._tick(records=torch.is_grad_enabled()):
                with self._lock:
                    for watcher in (watchers := self.watchers):
                        if compiled and self._layers:
                            watcher.hide(self._layers.inner)
                        watcher.begin(tick, (args, kwargs))
                self._tracers = [watcher for watcher in watchers if watcher.tracing]
                for watcher in self._tracers:
                    watcher.surround(self._during_call)
        except BaseException:  # Ctrl-C.
            self._during_call.close()
            self._calling.release()
            raise
        self._caller = threading.get_ident()
        return partial(self._on_return, watchers, tick.index if tick else 0)

    def _on_return(self, watchers: Sequence[Onlooker], index: int, output: Any) -> None:
        self._during_call.close()
        self._caller, self._tracers = None, ()
        self._calling.release()
        for watcher in watchers:
            with self._lock:
                watcher.returned(index, output)

    def _on_layer(self, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any], compiled: bool) -> Leave | None:
        if self._caller is None:
            self.strays += 1
        if compiled or not (tracers := self._tracers) or self._caller != threading.get_ident():
            return None
        for watcher in tracers:
            _untraced(watcher.enter, site, args, kwargs)

        def leave(output: Any) -> None:
            for watcher in tracers:
                _untraced(watcher.leave, site, output)

        return leave

    def _on_update(self, optimiser: Optimizer) -> None:
        if self._closed or not self._owns(optimiser):
            return
        self._optimised = True
        # A second optimiser would find the first one's parameters already changed.
        if self.steps not in self._optimisers.values() or self._optimisers.get(optimiser) == self.steps:
            self._snapshots.serve()
        else:
            self._snapshots.disturb()
        if self._optimisers.get(optimiser, 0) == self.steps:
            self._step_without_call()
        self._optimisers[optimiser] = self.steps
        for watcher in self.watchers:
            with self._lock:
                watcher.update(optimiser)

    def _step_without_call(self) -> None:
        self._unseen += 1
        if tick := self._tick(records=True):
            with self._lock:
                for watcher in self.watchers:
                    if not watcher.needs_calls:
                        watcher.begin(tick, None)
                    elif self._unseen > 1:
                        watcher.fail(unseen_calls())

    def _owns(self, optimiser: Optimizer) -> bool:
        if optimiser in self._optimisers:
            return True
        if self._foreign.get(optimiser) != len(optimiser.param_groups):
            if not parameter_ids(optimiser).isdisjoint(map(id, self._root.parameters())):
                return True
            self._foreign[optimiser] = len(optimiser.param_groups)
        return False
