"""Where each token looks."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from layerscope._channel import Channel
from layerscope._probes import selector_items
from layerscope.errors import InvalidInput
from layerscope.options import Selector
from layerscope.results import Results
from layerscope.v1 import explain_pb2, service_pb2
from layerscope.views.files import StrPath, expanded
from layerscope.views.grid import FORMATS, Grid
from layerscope.views.saving import ARRAYS
from layerscope.views.subject import Patches
from layerscope.views.text import count_text, printable
from layerscope.why.findings import source_text
from layerscope.why.questions import PicturedOptions, ask, check_options, read_message, write_pictured
from layerscope.wire.options import encode_options

_ROLLOUT = "rollout"


class AttentionOptions(PicturedOptions, total=False):
    query: int | None
    """The token whose attention is drawn."""
    sample: int | None
    """The sample that is drawn."""
    arrays: bool
    pictures: bool
    """Each is True unless it is set."""


@dataclass(frozen=True, eq=False, repr=False)
class Attention(Results[NDArray[Any]]):
    """Samples × heads × queries × keys, by name."""

    names: tuple[str, ...] = ()
    """The layers, even where their arrays were skipped."""
    grids: Results[Grid] = field(default_factory=lambda: Results({}, {}))
    rollout: NDArray[Any] | None = None
    """Samples × queries × keys, through all layers. None where they do not form one chain over the same tokens."""
    rollout_grid: Grid | None = None
    patches: Patches | None = None
    """The patch in a row and column is token `prefix + row * columns + column`."""

    def save(self, path: StrPath) -> list[Path]:
        """Writes the arrays to `.npz` or `.safetensors`, or the pictures to a folder.

        A picture file gets the only layer's picture or, with several layers, the rollout's.
        """
        suffix = expanded(path).suffix.lower()
        if suffix in ARRAYS or not (self.grids or suffix in FORMATS):
            extra = {} if self.rollout is None or suffix == ".npy" else {_ROLLOUT: self.rollout}
            layouts = self.layouts | dict.fromkeys(extra, "NTX")
            return Results({**self, **extra}, layouts, self.origin, self.tokens, self.mask).save(path)
        return self.pictures(single=suffix in FORMATS).save(path)

    def pictures(self, *, single: bool = False) -> Results[Grid]:
        """The layers' pictures and the rollout's. With `single`, the only layer's, or else the rollout's."""
        rollout = {_ROLLOUT: self.rollout_grid} if self.rollout_grid else {}
        if single and (len(self.grids) == 1 or not rollout):
            return self.grids
        return replace(self.grids, _values=rollout if single else {**self.grids, **rollout})

    def __repr__(self) -> str:
        return f"<Attention of {printable(source_text(self.origin))}: {count_text(len(self.names), 'layer')}>"

    def _repr_png_(self) -> bytes | None:
        return self.pictures(single=True)._repr_png_()

    def _repr_html_(self) -> str:
        return self.pictures()._repr_html_() if self.grids else super()._repr_html_()


def attention(channel: Channel, model: str, x: Any, layers: Selector, options: AttentionOptions) -> Attention:
    check_options(options, AttentionOptions.__optional_keys__)
    request = service_pb2.InspectRequest()
    message = request.attention
    writer = write_pictured(message, model, x, options)
    message.layers.extend(selector_items(layers))
    message.skip_arrays, message.skip_pictures = not options.get("arrays", True), not options.get("pictures", True)
    encode_options({"sample": options.get("sample")}, message)
    try:
        message.MergeFrom(explain_pb2.Attention(query=options.get("query")))
    except (TypeError, ValueError):
        raise InvalidInput(f"query={options['query']!r} is not valid; give a token's position") from None
    inspection = ask(channel, request, writer, options.get("timeout"))
    arrays, grids, rollout, rollout_grid, found = inspection.by_probe(5)
    facts = read_message(found, "facts", explain_pb2.AttentionFacts)
    patches = Patches(facts.patches.prefix, facts.patches.rows, facts.patches.columns)
    return Attention(
        dict(arrays),
        arrays.layouts,
        arrays.origin,
        arrays.tokens,
        arrays.mask,
        names=tuple(facts.names),
        grids=grids,
        rollout=rollout.get(_ROLLOUT),
        rollout_grid=rollout_grid.get(_ROLLOUT),
        patches=patches if facts.HasField("patches") else None,
    )
