"""Pictures. The hook takes the samples to draw; `layerscope.views` draws and encodes them on other threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch

from layerscope.options import STATISTICAL_STYLES
from layerscope.views import styles
from layerscope.views.grid import Grid
from layerscope.views.subject import Subject
from layerscope.wire.values import encode_grid
from layerscope_server.delivery.transfer import to_host
from layerscope_server.hosting.machine import CPUS
from layerscope_server.named import Named
from layerscope_server.naming.selectors import LEAVES
from layerscope_server.probes.base import BaseProbe, Order
from layerscope_server.probes.reduction import Reduced, pick, reduce
from layerscope_server.probes.stats import start_stats

T = TypeVar("T")

_artists = ThreadPoolExecutor(min(CPUS, 8), "layerscope-draw")
_SHEETS: dict[str, Callable[[Any, Any], Grid]] = {
    "overview": styles.draw_overview,
    "histograms": styles.draw_histograms,
    "profile": styles.draw_profile,
}
_WORTH_COMPILING = 1 << 14  # Values in a layer. A small model is drawn before numba would have loaded.
_PICTURE_BYTES = 256 << 10  # About what a finished picture holds while it waits to be sent.


class _Job(NamedTuple):
    """What a hook leaves for another thread. It holds no tensor of the pass."""

    axes: str
    work: Callable[[], Any]
    size: int
    """The bytes that it holds."""


class GridsProbe(BaseProbe):
    draws = True

    def __init__(self, order: Order) -> None:
        super().__init__(order)
        styles.check(order.options)
        self._style = order.options.get("style", "default")
        self._panels: list[Future[Any]] = []
        if self._style == "standardized":
            self.default_layers = ("@input", LEAVES)

    def take(self, named: Named) -> None:
        outbox = self.order.outbox
        outbox.wait_for_room()
        axes, work, size = self._measure(named) if self._style in STATISTICAL_STYLES else self._capture(named)
        drawn = self._start(work)
        if self._style in _SHEETS:
            self._panels.append(drawn)
            # Nothing is sent yet, but the tensor counts against the queue until it has been cut down to a panel.
            outbox.put_wait(drawn.result, size)
        else:
            name = named.name
            outbox.put_later(lambda: self._frames(name, axes, drawn.result()), size + _PICTURE_BYTES)

    def finish(self) -> None:
        if self._panels:
            self.order.outbox.put_later(self._sheet, 0)

    def _sheet(self) -> Iterator[bytes]:
        panels = [panel.result() for panel in self._panels]
        return self._frames(self._style, "", _SHEETS[self._style](panels, self.order.options))

    def _start(self, work: Callable[[], T]) -> Future[T]:
        def unless_cancelled() -> T:
            self.order.outbox.check()
            return work()

        return _artists.submit(unless_cancelled)

    def _frames(self, name: str, axes: str, grid: Grid) -> Iterator[bytes]:
        return self.order.frames(name, axes, memoryview(grid.data), grid=encode_grid(grid))

    def _measure(self, named: Named) -> _Job:
        axes, stats = start_stats(named, self.order)
        if self._style == "histogram":
            return _Job(axes, lambda: styles.draw_histogram(stats(), self.order.options), 0)
        return _Job(axes, stats, 0)

    def _capture(self, named: Named) -> _Job:
        options = self.order.options
        reduced = reduce(named, options, need_layout=True)
        if "samples" not in options and "N" in reduced.axes:
            reduced.samples = pick(reduced, "samples", "N", slice(1))
        tensor = reduced.tensor.abs() if reduced.tensor.is_complex() else reduced.tensor
        tensor = tensor if tensor.dtype == torch.float64 else tensor.float()
        rows = list(reduced.samples or [0])
        subject_of = _describe(named, reduced, rows, self.order.untrained)
        if self._draws_in_hook(tensor, reduced.axes):
            from layerscope.views.layer.one_pass import start_grid

            reduced.verify()
            if finish := start_grid(subject_of(values=tensor.contiguous().numpy(force=True)), options):
                return _Job(reduced.axes, finish, 2 * tensor.numel())

        fetch, verify, find_pixels = to_host(tensor), reduced.verify, named.pixels
        draw = styles.overview_panel if self._style == "overview" else styles.draw

        def work() -> object:
            verify()
            pixels = find_pixels() if find_pixels else None
            shown = pixels[rows] if pixels is not None and max(rows) < len(pixels) else None
            return draw(subject_of(values=fetch().numpy(), pixels=shown), options)

        return _Job(reduced.axes, work, tensor.nbytes)

    def _draws_in_hook(self, tensor: torch.Tensor, axes: str) -> bool:
        """Whether tiling the values takes no longer than the copy that another thread would need."""
        plain = axes == "NCHW" and tensor.is_cpu and tensor.dtype == torch.float32
        return plain and self._style in ("make_grid", "square") and tensor.numel() >= _WORTH_COMPILING


def _describe(named: Named, reduced: Reduced, rows: list[int], untrained: bool) -> partial[Subject]:
    """A `Subject` but for its values and pixels, which a hook does not wait for."""
    whole, tokens = named.tensor, None
    if named.tokens and reduced.mask is not None:
        columns = reduced.tokens or range(len(named.tokens[0]))
        tokens = [[named.tokens[row][column] for column in columns] for row in rows]
    classes = whole.shape[-1] if reduced.axes.endswith("C") and not whole.is_nested else None
    return partial(
        Subject,
        name=named.name,
        layout=reduced.axes,
        shape=tuple(reduced.tensor.shape if whole.is_nested else whole.shape),
        type=named.type + (", magnitude" if whole.is_complex() else ""),
        samples=reduced.samples,
        channels=reduced.channels,
        patches=reduced.patches,
        tokens=tokens,
        labels=named.labels if named.labels and len(named.labels) == classes else None,
        is_input=named.is_input,
        is_parameter=named.is_parameter,
        untrained=untrained,
    )
