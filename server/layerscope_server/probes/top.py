"""For each channel, the samples of one batch that excite it most. `layerscope.views.dataset.top` merges them."""

import math

import numpy as np

from layerscope.errors import InvalidInput
from layerscope.views.dataset.totals import Arrays
from layerscope_server.delivery.transfer import to_host
from layerscope_server.named import Named
from layerscope_server.probes.base import Order
from layerscope_server.probes.mergeable import MergeableProbe

_DEFAULT_K, _MOST_K = 9, 1000


class TopProbe(MergeableProbe):
    def __init__(self, order: Order, samples: int) -> None:
        super().__init__(order, samples)
        self._k = order.options.get("k", _DEFAULT_K)
        if not 1 <= self._k <= _MOST_K:
            raise InvalidInput(f"k={self._k} is out of range; use 1 to {_MOST_K:,}, or store the pooled tensor")

    def take(self, named: Named) -> None:
        padded, k, samples = self.reduce(named), self._k, self.samples
        reduced = padded.reduced
        axes = [self.sample_axis(reduced, "top")]
        if "C" in reduced.axes:
            axes.insert(0, reduced.axes.index("C"))
        elif "?" in reduced.axes:
            raise reduced.refusal("top", "it is not known which axis holds the channels")
        values, _ = self.without_padding(padded, "top")
        if not values.numel():
            raise reduced.refusal("top", "it is empty")
        values = values.nan_to_num(-math.inf, math.inf, -math.inf).movedim(axes, list(range(len(axes))))
        others = list(range(len(axes), values.dim()))
        scores = (values.amax(others) if others else values).reshape(-1, samples).double()
        best, places = (to_host(each[:, :k]) for each in scores.sort(dim=1, descending=True, stable=True))
        low = to_host(scores.nan_to_num(math.inf, math.inf, math.inf).amin(1))
        channels = np.array(reduced.channels if reduced.channels is not None else range(len(scores)), np.int64)

        def arrays() -> Arrays:
            return {
                "k": np.array(k, np.int64),
                "samples": np.array(samples, np.int64),
                "channels": channels,
                "scores": best().numpy(),
                "rows": places().numpy(),
                "low": low().numpy(),
            }

        self.send(reduced, arrays, 16 * k * len(scores))
