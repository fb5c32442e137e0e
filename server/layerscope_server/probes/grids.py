"""Pictures. The hook only takes the samples to draw; `layerscope.views` draws them on other threads."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

import torch

from layerscope.views import styles
from layerscope.views.grid import Grid
from layerscope.views.subject import Subject
from layerscope.wire.values import encode_grid
from layerscope_server.named import Named
from layerscope_server.probes.base import BaseProbe, Order
from layerscope_server.probes.reduction import Reduced, pick, reduce
from layerscope_server.probes.stats import start_stats
from layerscope_server.selectors import LEAVES
from layerscope_server.transfer import to_host

T = TypeVar("T")

_artists = ThreadPoolExecutor(min(os.cpu_count() or 1, 8), "layerscope-draw")
_SHEETS: dict[str, Callable[[Any, Any], Grid]] = {
    "overview": styles.draw_overview,
    "histograms": styles.draw_histograms,
    "profile": styles.draw_profile,
}
_PICTURE_BYTES = 256 << 10  # About what a finished picture holds while it waits to be sent.


def _nothing_after(work: Future[Any]) -> tuple[()]:
    work.result()
    return ()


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
        options, outbox = self.order.options, self.order.outbox
        outbox.wait_for_room()
        work: Callable[[], Any]
        if self._style in ("histogram", "histograms", "profile"):
            axes, stats = start_stats(named, self.order)
            work = (lambda: styles.draw_histogram(stats(), options)) if self._style == "histogram" else stats
            size = 0
        else:
            reduced = reduce(named, options, need_layout=True)
            if "samples" not in options and "N" in reduced.axes:
                reduced.samples = pick(reduced, "samples", "N", slice(1))
            subject, axes, size = self._subject(named, reduced), reduced.axes, 4 * reduced.tensor.numel()
            draw = styles.overview_panel if self._style == "overview" else styles.draw
            work = lambda: draw(subject(), options)  # noqa: E731
        drawn: Future[Any] = self._start(work)
        if self._style in _SHEETS:
            self._panels.append(drawn)
            # Nothing is sent yet, but the tensor counts against the queue until it has been cut down to a panel.
            outbox.put_later(lambda: _nothing_after(drawn), size)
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

    def _subject(self, named: Named, reduced: Reduced) -> Callable[[], Subject]:
        tensor, axes = reduced.tensor, reduced.axes
        tensor = tensor.abs() if tensor.is_complex() else tensor
        fetch = to_host(tensor if tensor.dtype == torch.float64 else tensor.float())
        rows = list(reduced.samples or [0])
        tokens = None
        if named.tokens and reduced.mask is not None:
            columns = reduced.tokens or range(len(named.tokens[0]))
            tokens = [[named.tokens[row][column] for column in columns] for row in rows]
        classes = named.tensor.shape[-1] if axes.endswith("C") and not named.tensor.is_nested else None
        partial = Subject(
            name=named.name,
            values=None,  # type: ignore[arg-type]
            layout=axes,
            shape=tuple(tensor.shape if named.tensor.is_nested else named.tensor.shape),
            type=named.type + (", magnitude" if named.tensor.is_complex() else ""),
            samples=reduced.samples,
            channels=reduced.channels,
            patches=reduced.patches,
            tokens=tokens,
            labels=named.labels if named.labels and len(named.labels) == classes else None,
            is_input=named.is_input,
            is_parameter=named.is_parameter,
            untrained=self.order.untrained,
        )
        verify, find_pixels = reduced.verify, named.pixels

        def subject() -> Subject:
            verify()
            pixels = find_pixels() if find_pixels else None
            shown = pixels[rows] if pixels is not None and max(rows) < len(pixels) else None
            return replace(partial, values=fetch().numpy(), pixels=shown)

        return subject
