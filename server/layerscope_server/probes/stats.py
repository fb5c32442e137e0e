"""The statistics of each tensor."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from layerscope.errors import InvalidInput
from layerscope.views.dataset.totals import DEFAULT_BINS
from layerscope.views.stats import Stats
from layerscope.wire.values import encode_stats
from layerscope_server.named import Named
from layerscope_server.probes.base import BaseProbe, Order
from layerscope_server.probes.measure import measure
from layerscope_server.probes.reduction import reduce


def start_stats(named: Named, order: Order) -> tuple[str, Callable[[], Stats]]:
    """The layout of what is measured, and a function that waits for its statistics."""
    options = order.options
    wants_dead = options.get("dead", named.is_parameter)
    reduced = reduce(named, options, need_layout=wants_dead)
    axes, verify = reduced.axes, reduced.verify
    # One value a sample cannot show that a channel never varies.
    spread = "I" if named.is_parameter else "DHWLT"
    has_channels = "C" in axes and any(n > 1 for n, a in zip(reduced.tensor.shape, axes, strict=True) if a in spread)
    counts_dead = wants_dead and (has_channels or (named.is_parameter and "I" in axes))
    channel = axes.index("C") if counts_dead and "C" in axes else None
    wait = measure(
        named.name, reduced.tensor, options.get("bins", DEFAULT_BINS), channel=channel, filters=named.is_parameter
    )

    def finish() -> Stats:
        verify()
        return replace(wait(), untrained=order.untrained)

    return axes, finish


class StatsProbe(BaseProbe):
    def __init__(self, order: Order) -> None:
        super().__init__(order)
        self._bins = order.options.get("bins", DEFAULT_BINS)
        if not self._bins:
            raise InvalidInput("bins=0 leaves no histogram; use 1 or more")

    def take(self, named: Named) -> None:
        name = named.name
        axes, finish = start_stats(named, self.order)

        def frames() -> Iterator[bytes]:
            return self.order.frames(name, axes, stats=encode_stats(finish()))

        self.order.outbox.put_later(frames, 16 * self._bins)
