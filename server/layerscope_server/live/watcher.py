"""One client's watch: which steps it takes, and how it ends. No method that the script calls waits or raises."""

import threading
import time
from collections.abc import Collection
from functools import partial
from itertools import chain
from typing import Any

from torch.optim import Optimizer

from layerscope.errors import Error, InvalidInput, NotFound
from layerscope.v1 import part_pb2, watch_pb2
from layerscope.wire.frames import part_frame
from layerscope_server.capture.tree import Site
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.live.draft import Draft
from layerscope_server.live.onlooker import Onlooker, contained
from layerscope_server.live.plan import Plan
from layerscope_server.live.step import Step, Tick
from layerscope_server.live.taps import FAILED

# A model may leave a layer out now and then, or while it evaluates. An item that still gives nothing is an error.
_PATIENCE_STEPS = 3
_PATIENCE_SECONDS = 30
_ASIDES = 4  # Unrecorded calls, as for a target or a teacher, that may come between a pass and its update.


class Watcher(Onlooker):
    def __init__(self, plan: Plan, every: int, outbox: Outbox, capacity: int) -> None:
        super().__init__(outbox)
        self.plan, self.needs_calls = plan, plan.wants_activations
        self.has_sent = False
        self.owed = 0
        """Due steps that have been neither sent nor reported as skipped."""
        self._every, self._capacity = every, capacity
        self._step: Step | None = None
        self._size = 1
        self._retry = False
        self._asides = 0
        self._hidden: Collection[Site] = ()
        self._sending = threading.Lock()
        self._ran: dict[Site, int] = {}
        self._gradients: set[str] = set()
        self._first_taken: float | None = None
        self._trained = 0

    @property
    def tracing(self) -> bool:
        return bool((step := self._step) and step.trace)

    @contained
    def hide(self, hidden: Collection[Site]) -> None:
        if hidden is not self._hidden:
            self._hidden = hidden
            for selection in self.plan.selections:
                selection.refuse_hidden(hidden)

    @contained
    def begin(self, tick: Tick, call: tuple[tuple[Any, ...], dict[str, Any]] | None) -> None:
        due = tick.index % self._every == 0
        if step := self._step:
            aside = step.tick.records and not (tick.records or step.has_gradients)
            if aside and self._asides < _ASIDES:
                self._asides += 1
                self.owed += due
                return
            self._settle(step)
        self.owed += due
        wanted, self._retry = due or self._retry, False
        if wanted and self.outbox.room >= self._size:
            self._asides = 0
            self._step = step = Step(self.plan, tick, Draft(self.outbox, self._capacity))
            if call:
                step.enter(*call)

    @contained
    def enter(self, site: Site, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if (step := self._step) and (trace := step.trace):
            self._ran[site] = 1
            trace.enter(site, args, kwargs)

    @contained
    def leave(self, site: Site, output: Any) -> None:
        if (step := self._step) and (trace := step.trace) and output is not FAILED:
            trace.leave(site, output)

    @contained
    def returned(self, index: int, output: Any) -> None:
        if (step := self._step) and step.tick.index == index:
            if output is FAILED:
                self._drop()
                return
            self._ran[self.plan.tree.sites[0]] = 1
            step.leave(output)
            if not step.awaited:
                self._send(step)

    @contained
    def update(self, optimiser: Optimizer) -> None:
        if (step := self._step) and not step.trace:
            step.update(optimiser)
            if not step.awaited:
                self._send(step)

    @contained
    def close(self) -> None:
        if (step := self._step) and not step.trace:
            self._settle(step)
        self._drop()
        if self._trained or (self._first_taken and not self.has_sent):
            self._check_matched()
        self.ended.set()

    def tell(self, notice: str) -> None:
        with self._sending:
            if self.outbox.room:
                self.outbox.put([_mark(notice=notice)])

    def _settle(self, step: Step) -> None:
        """Ends a step that has not had all its gradients."""
        if step.has_gradients or not step.tick.training:
            self._send(step)
            return
        # Its gradients are part of a sum that is not complete, or they overflowed. The next call stands in.
        self._retry = True
        self._drop()
        if not step.tick.optimised:
            self._lose_patience(step.tick)

    def _drop(self) -> None:
        step, self._step = self._step, None
        if step:
            step.release()
            step.draft.cancel()

    def _send(self, step: Step) -> None:
        step.finish()
        step.release()
        self._step, draft, tick = None, step.draft, step.tick
        self._gradients |= step.gradients
        self._trained += tick.training
        self._lose_patience(tick)
        if not draft.held:
            self.owed -= 1
            return
        self._size = max(draft.size, 1)
        with self._sending:
            if self.outbox.room < self._size:
                draft.cancel()
                return
            mark = _mark(index=tick.index, training=tick.training, skipped=self.owed - 1, scaled=step.scaled)
            self.outbox.put_later(partial(chain, draft.frames(), [mark]), draft.size)
        self.owed, self.has_sent = 0, True

    def _lose_patience(self, tick: Tick) -> None:
        self._first_taken = self._first_taken or time.monotonic()
        waited = time.monotonic() - self._first_taken > _PATIENCE_SECONDS
        if self._trained >= _PATIENCE_STEPS or (waited and not tick.optimised and not self.has_sent):
            self._check_matched()

    def _check_matched(self) -> None:
        for selection in self.plan.selections:
            if selection.selector:
                try:
                    selection.selector.check_matched(self._ran, "")
                except NotFound as error:
                    raise NotFound(f"{error} (nor can a layer be seen in torch.compile'd or fused code)") from None
            for item, keys in selection.gradient_items.items():
                if keys and self._gradients.isdisjoint(keys):
                    raise NotFound(
                        f"{item!r} has had no gradient: it is frozen, unused or in no optimiser, or the script calls "
                        "no backward(); watch parameters that are being trained"
                    )


def unseen_calls() -> Error:
    return InvalidInput(
        "the model runs, but its calls cannot be seen: the script calls model.forward(x) or its parts directly, runs "
        "it inside torch.compile'd code, or through DataParallel; call model(x) uncompiled, or watch parameters and "
        "gradients ('*.weight', '*.weight@grad') while a torch.optim optimiser trains it"
    )


def _mark(**fields: Any) -> bytes:
    return part_frame(part_pb2.Part(step=watch_pb2.StepMark(**fields)))
