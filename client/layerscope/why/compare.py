"""How two passes differ, layer by layer."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

from layerscope._assembler import decode_origin
from layerscope._channel import Channel
from layerscope._inputs import InputWriter
from layerscope._probes import selector_items
from layerscope.errors import InvalidInput
from layerscope.options import Reduction, Selector
from layerscope.results import Origin
from layerscope.v1 import diagnose_pb2, service_pb2
from layerscope.views import notebook
from layerscope.views.grid import Format, Grid
from layerscope.views.text import number_text, printable, shape_text
from layerscope.why.findings import Finding, source_text, table_lines
from layerscope.why.questions import ask, check_options, optional, read_message
from layerscope.why.rows import Rows, shape_of, status_word
from layerscope.why.steering import Edit, write_steering
from layerscope.wire.options import encode_options


class CompareOptions(Reduction, total=False):
    other_model: Any
    """A model of the same server, or its name."""
    layers: Selector
    edits: Sequence[Edit] | None
    """For the second side."""
    tolerance: float | None
    """The relative error above which a layer diverges."""
    timeout: float | None


@dataclass(frozen=True)
class Difference:
    """How one tensor differs between two passes."""

    name: str
    status: str
    """equal, close, diverged, non-finite, reshaped, only-first or only-second."""
    first: tuple[int, ...] | None
    second: tuple[int, ...] | None
    """The two shapes."""
    relative: float | None
    """‖second − first‖ / ‖first‖. Infinite where zeros became something else."""
    cosine: float | None
    largest: float | None
    """The largest absolute difference."""

    @property
    def diverges(self) -> bool:
        return self.status in ("diverged", "non-finite")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Finding, Rows[Difference]):
    """A `Difference` for each tensor of either side, in the order of the pass."""

    first: Origin
    second: Origin
    tolerance: float
    _rows: dict[str, Difference]

    @property
    def diverges_at(self) -> str | None:
        """The first tensor that is past the tolerance, or not finite."""
        return next((row.name for row in self.values() if row.diverges), None)

    @property
    def verdict(self) -> str:
        statuses, tally, agreeing = {row.status for row in self.values()}, self.tally(), {"equal", "close"}
        if name := self.diverges_at:
            text = f"first diverges at {name}"
        elif statuses & agreeing:
            text = "no layer diverges" + " of those that match in name and shape" * bool(statuses - agreeing)
        else:
            return f"no layer has one name and shape on both sides ({tally}); pool= or tokens= can even out lengths"
        return f"{text} (tolerance {number_text(self.tolerance, 2)}; {tally})"

    @property
    def _sides(self) -> str:
        return " against ".join(dict.fromkeys(map(source_text, (self.first, self.second))))

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON, which has no infinity: an infinite `relative` or `largest` is None."""
        sides = {"first": asdict(self.first), "second": asdict(self.second)}
        return sides | {"tolerance": self.tolerance, "diverges_at": self.diverges_at, "layers": self._row_dicts()}

    def picture(self, format: Format = "png") -> Grid:
        """The relative error by depth."""
        from layerscope.views.figure.page import Heading
        from layerscope.views.network.errors import Bar, draw_errors

        bars = [Bar(row.name, row.relative, row.diverges, row.status) for row in self.values()]
        return draw_errors(Heading("compare", self._sides), bars, self.tolerance, f"{self.verdict}.", format)

    def __str__(self) -> str:
        head = ("Layer", "Status", "Shape", "Cosine", "Relative error", "Largest difference")
        table = table_lines(head, map(_cells, self.values()), left=3)
        return "\n".join([*table, table[1], printable(f"{self._sides}: {self.verdict}")])

    def _repr_html_(self) -> str:
        return notebook.html({"compare": self.picture()}, {}) + super()._repr_html_()


def _cells(row: Difference) -> list[str]:
    shapes = dict.fromkeys(shape_text(shape) for shape in (row.first, row.second) if shape is not None)
    errors = ("" if x is None else number_text(x) for x in (row.relative, row.largest))
    return [row.name, row.status, " → ".join(shapes), "" if row.cosine is None else f"{row.cosine:.6f}", *errors]


def _difference(row: diagnose_pb2.Comparison.Row) -> Difference:
    status = status_word(diagnose_pb2.Comparison.Status.Name(row.status))
    numbers = (optional(row, field) for field in ("relative", "cosine", "largest"))
    return Difference(row.name, status, shape_of(row, "first"), shape_of(row, "second"), *numbers)


def compare(channel: Channel, model: str, x: Any, second: Any, options: CompareOptions) -> Comparison:
    check_options(options, CompareOptions.__optional_keys__)
    other, tolerance = options.get("other_model"), options.get("tolerance")
    if getattr(other, "_channel", None) is channel:
        other = other.name  # type: ignore[union-attr]
    if other is not None and not (other and isinstance(other, str)):
        raise InvalidInput("other_model= is no model of this connection; pass the name of one on the same server")
    if second is None and other is None and not options.get("edits"):
        raise InvalidInput("there is nothing to compare with; give a second input, another model, or edits")
    if tolerance is not None and not isinstance(tolerance, Real):
        raise InvalidInput(f"tolerance={tolerance!r} is no number; give a relative error, such as 0.01")
    request, writer = service_pb2.InspectRequest(), InputWriter()
    asked = request.compare
    asked.MergeFrom(diagnose_pb2.Compare(layers=selector_items(options.get("layers")), tolerance=tolerance))
    asked.first.model, asked.second.model = model, other or ""
    encode_options(
        {key: value for key, value in options.items() if key in Reduction.__optional_keys__}, asked.reduction
    )
    writer.input(asked.first.input, x)
    if second is not None:
        writer.input(asked.second.input, second)
    write_steering(asked.second.steering, {"edits": options.get("edits")}, writer)
    got = ask(channel, request, writer, options.get("timeout")).collect()
    found = read_message(got, "compare", diagnose_pb2.Comparison)
    rows = {row.name: _difference(row) for row in found.rows}
    return Comparison(decode_origin(found.first), decode_origin(found.second), found.tolerance, rows)
