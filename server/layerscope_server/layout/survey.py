"""Settles a model's layouts by following every operation on one sample and on two, and seeing which axes grow."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
from torch import Size

from layerscope.errors import Error
from layerscope_server.capture.hooks import Call
from layerscope_server.capture.passes import Pass
from layerscope_server.capture.resident import Resident
from layerscope_server.inputs.batch import Batch
from layerscope_server.layout.axes import Growth, Layout
from layerscope_server.layout.tracker import Tracker
from layerscope_server.layout.traits import Traits, traits_of
from layerscope_server.naming.names import tensor_name
from layerscope_server.naming.nested import Found, map_tensors


def traits(resident: Resident) -> Traits:
    if Traits not in resident.facts:
        resident.facts[Traits] = traits_of(resident.tree)
    found: Traits = resident.facts[Traits]
    return found


def make_tracker(resident: Resident, batch: Batch) -> Tracker:
    """A tracker that starts from what is known of the input."""
    known, size = traits(resident), batch.size
    if size is None and not known.sequence_first:
        size = next((tensor.shape[0] for _, tensor in batch.tensors() if tensor.dim()), None)
    return Tracker(known, size, batch.token_count, batch.input_axes())


class _Recorder:
    def __init__(self, tracker: Tracker | None = None) -> None:
        self.shapes: dict[str, Size] = {}
        self.layouts: dict[str, Layout] = {}
        self._tracker = tracker

    def enter(self, call: Call) -> None:
        self._note(call, True, call.inputs, self._tracker.enter(call) if self._tracker else [])

    def leave(self, call: Call) -> None:
        self._note(call, False, call.outputs, self._tracker.leave(call) if self._tracker else [])

    def _note(self, call: Call, is_input: bool, found: Found, layouts: list[Layout]) -> None:
        names = [tensor_name(call.site.name, call.number, is_input, keys) for keys, _ in found]
        self.shapes |= {name: t.shape for name, (_, t) in zip(names, found, strict=True) if not t.is_nested}
        self.layouts |= zip(names, layouts, strict=False)


def _growth(one: Size, two: Size) -> Growth | None:
    if one == two:
        return Growth("none")
    if len(one) == len(two):
        grown = [axis for axis in range(len(one)) if one[axis] != two[axis]]
        return Growth("samples" if one[grown[0]] == 1 else "multiple", grown[0]) if len(grown) == 1 else None
    # The model squeezes away axes of one.
    squeezed = [n for n in one if n != 1]
    grown = [i for i in range(len(two)) if two[i] == 2 and [n for n in two[:i] + two[i + 1 :] if n != 1] == squeezed]
    return Growth("samples", grown[0]) if grown else None


class _Comparer(_Recorder):
    """Watches the pass on two samples, and tells its tracker how each tensor has grown just before it needs to know."""

    def __init__(self, known: Traits, batch: Batch, single: dict[str, Size]) -> None:
        self._single = single
        self._growth: dict[str, Growth] = {}
        self.tracker = Tracker(known, 2, batch.token_count, batch.input_axes(), self._growth)
        super().__init__(self.tracker)

    def enter(self, call: Call) -> None:
        self._compare(call, True, call.inputs)
        super().enter(call)

    def leave(self, call: Call) -> None:
        self._compare(call, False, call.outputs)
        super().leave(call)

    def _compare(self, call: Call, is_input: bool, found: Found) -> None:
        for keys, tensor in found:
            name = tensor_name(call.site.name, call.number, is_input, keys)
            if name in self._single and not tensor.is_nested and (growth := _growth(self._single[name], tensor.shape)):
                self._growth[name] = growth


def _resized(batch: Batch, axis: int, count: int) -> Batch:
    """`batch` with `count` copies of its first sample, supposing that its first tensor has the samples on `axis`."""
    size = batch.size or batch.tensors()[0][1].shape[axis]

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        fitting = [at for at, length in enumerate(tensor.shape) if length == size]
        if not fitting or (axis not in fitting and len(fitting) > 1):
            return tensor.clone()
        at = axis if axis in fitting else fitting[0]
        return torch.cat([tensor.narrow(at, 0, 1)] * count, at)

    first = batch.feed.args[0] if batch.feed.args else None
    if batch.size and isinstance(first, list):  # Detection models take a list of images.
        return replace(batch, feed=replace(batch.feed, args=([first[0].clone() for _ in range(count)],)), size=count)
    args, kwargs = map_tensors((batch.feed.args, batch.feed.kwargs), resize)
    return replace(batch, feed=replace(batch.feed, args=args, kwargs=kwargs), size=batch.size and count)


def survey(resident: Resident, batch: Batch, check: Callable[[], None]) -> dict[str, Layout]:
    """The layout of each tensor, by name. Empty if the model cannot run on a batch of another size."""
    found = batch.tensors()
    key = ("survey", *((keys, tensor.dim()) for keys, tensor in found))
    if key in resident.facts:
        layouts: dict[str, Layout] = resident.facts[key]
        return layouts
    layouts = {}
    for axis in range(1 if batch.size else min(found[0][1].dim() if found else 0, 2)):
        try:
            single = _Recorder()
            Pass(resident, check).run(_resized(batch, axis, 1).feed, single, operations=True)
            double = _resized(batch, axis, 2)
            comparer = _Comparer(traits(resident), double, single.shapes)
            Pass(resident, check).run(double.feed, comparer, operations=True)
        except (Error, IndexError, RuntimeError):
            check()
            continue
        if not comparer.tracker.contradicted:
            layouts = comparer.layouts
            break
    if layouts:
        resident.facts[key] = layouts
    return layouts


class Settler:
    """Surveys the model in the middle of a pass, the first time that a probe needs an axis that is in doubt."""

    def __init__(self, running: Pass, batch: Batch) -> None:
        self._pass, self._batch = running, batch
        self._traits = traits(running.resident)
        self._surveyed: dict[str, Layout] | None = None

    def for_tensor(self, name: str, layout: Layout, batch_size: int | None) -> Callable[[], Layout] | None:
        """`Named.settle`."""
        # With one sample, an axis of one is the batch to all effects. With more, a table may be as long by chance.
        chance = self._traits.sequences and batch_size != 1 and "H" not in layout.axes
        doubt = "?" in layout.axes or chance or (self._traits.sequence_first and self._batch.size is None)
        return partial(self._settle, name, layout) if doubt else None

    def _settle(self, name: str, tracked: Layout) -> Layout:
        # Not a cached_property: in Python 3.11 all instances share its lock, and this waits for the model's turn.
        if self._surveyed is None:
            with self._pass.parked():
                self._surveyed = survey(self._pass.resident, self._batch, self._pass.check)
        surveyed = self._surveyed.get(name)
        if surveyed is None or len(surveyed.axes) != len(tracked.axes):
            return tracked
        if "C" in tracked.axes and tracked.axes.index("C") != surveyed.axes.find("C"):
            return tracked  # This input has taken another way through the model.
        # Which axis is which holds for any input, but the grid of patches is this input's own.
        return surveyed._replace(patches=tracked.patches if surveyed.axes == tracked.axes else None)
