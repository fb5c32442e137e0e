"""Where a NaN or an infinity begins."""

from dataclasses import asdict, dataclass, fields, replace
from typing import Any, TypedDict

import numpy as np

from layerscope._channel import Channel
from layerscope._inputs import InputWriter
from layerscope.errors import InvalidInput
from layerscope.results import Origin
from layerscope.v1 import diagnose_pb2, service_pb2
from layerscope.views.grid import Format, Grid
from layerscope.views.stats import Stats
from layerscope.views.text import count_text, number_text, printable, shape_text
from layerscope.why.findings import Finding, source_text, table_lines
from layerscope.why.questions import ask, check_options, optional, read_message
from layerscope.wire.values import decode_stats

_SENTENCES = {
    "operation": "{name}{place} makes {what}",
    "input": "the input {name} already holds {what}",
    "parameter": "the parameter or buffer {name}{place} already holds {what}",
    "unseen": "{name}{place} holds {what} from a plain attribute, uninitialised memory or code that is not seen",
    "gradient": "the backward pass makes {what} at {name}{place}",
    "loss": "the gradient of the model's output already holds {what}, from the loss or its targets",
    "update": "the update puts {what} into {name}{place}",
}


class FindNanOptions(TypedDict, total=False):
    steps: int | None
    """For an attached model: gives up after this many sound steps."""
    timeout: float | None


@dataclass(frozen=True, eq=False, repr=False)
class NanReport(Finding):
    """True if there is a fault."""

    origin: Origin
    masks: tuple[str, ...] = ()
    """The first few places where an infinity was put on purpose."""
    steps: int | None = None
    """How many steps of an attached model were followed."""
    cause: str | None = None
    """operation, input, parameter or unseen; while training, also gradient, loss or update."""
    name: str | None = None
    module: str | None = None
    """The module in which it happened, which is "" for the model itself."""
    module_type: str | None = None
    inputs: tuple[Stats, ...] = ()
    """As they were before the call."""
    output: Stats | None = None
    reaches_output: bool | None = None
    step: int | None = None

    def __bool__(self) -> bool:
        return self.cause is not None

    @property
    def verdict(self) -> str:
        if self.cause is None or self.output is None:
            where = "this pass or the weights" if self.steps is None else count_text(self.steps, "step")
            return f"no NaN or Inf{' but masks' * bool(self.masks)} in {where}"
        counts = ((self.output.nan, "NaN"), (self.output.inf, "Inf"))
        what = " and ".join(f"{count:,} {kind}" for count, kind in counts if count)
        module = f"{self.module or 'the model itself'} ({self.module_type})"
        place = f" ({self.module_type})" if self.name == self.module else f" in {module}"
        text = _SENTENCES[self.cause].format(name=self.name, what=what, place=place)
        when = "" if self.step is None else f"at step {self.step}, "
        return when + text + "; it does not reach the output" * (self.reaches_output is False)

    @property
    def _tensors(self) -> list[Stats]:
        return [*self.inputs, self.output] if self.output else []

    def to_dict(self) -> dict[str, Any]:
        """Ready for JSON."""
        return {each.name: getattr(self, each.name) for each in fields(self)} | {
            "origin": asdict(self.origin),
            "found": bool(self),
            "verdict": self.verdict,
            "inputs": [each.to_dict() for each in self.inputs],
            "output": self.output.to_dict() if self.output else None,
        }

    def picture(self, format: Format = "png") -> Grid:
        """Histograms of what went in and what came out."""
        from layerscope.views.figure.page import Heading, publish
        from layerscope.views.network.histogram import draw_many

        with np.errstate(all="ignore"):
            figure = draw_many(self._tensors, {"columns": min(3, len(self._tensors) or 1)})[1]
        heading = Heading("find_nan", self.origin.source, self.origin.untrained)
        figure = replace(figure, notes=[f"{self.verdict}.", *figure.notes])
        return publish(heading, figure, {"format": format}, "histograms")

    def __str__(self) -> str:
        lines = [printable(f"{source_text(self.origin)}: {self.verdict}")]
        if self:
            head = ("Tensor", "Shape", "Dtype", "Min", "Max", "Mean", "Std", "Zeros", "NaN", "Inf")
            lines += table_lines(head, map(_cells, self._tensors), left=3)
        if self.masks:
            lines.append(printable(f"Infinities taken for masks: {', '.join(self.masks)}"))
        return "\n".join(lines)


def _cells(stats: Stats) -> list[str]:
    finite = stats.count > stats.nan + stats.inf
    numbers = (number_text(x) if finite else "" for x in (stats.min, stats.max, stats.mean, stats.std))
    counts = (f"{count:,}" for count in (stats.zeros, stats.nan, stats.inf))
    return [stats.name, shape_text(stats.shape), stats.dtype, *numbers, *counts]


def _decode(origin: Origin, message: diagnose_pb2.NanReport) -> NanReport:
    report = NanReport(origin, tuple(message.masks), optional(message, "steps"))
    if not message.HasField("fault"):
        return report
    fault = message.fault
    *inputs, output = (decode_stats(each.stats, each.name, False) for each in (*fault.inputs, fault.output))
    return replace(
        report,
        cause=fault.Cause.Name(fault.cause).removeprefix("CAUSE_").lower(),
        name=fault.name,
        module=fault.module,
        module_type=fault.module_type,
        inputs=tuple(inputs),
        output=output,
        reaches_output=optional(fault, "reaches_output"),
        step=optional(fault, "step"),
    )


def find_nan(channel: Channel, model: str, x: Any, options: FindNanOptions) -> NanReport:
    check_options(options, FindNanOptions.__optional_keys__)
    if (steps := options.get("steps")) is not None and not (isinstance(steps, int | np.integer) and 0 < steps < 2**63):
        raise InvalidInput(f"steps={steps!r} is not valid; give a whole number above zero")
    request = service_pb2.InspectRequest(find_nan=diagnose_pb2.FindNan(model=model, steps=steps or 0))
    writer = InputWriter()
    if x is not None:
        writer.input(request.find_nan.input, x)
    got = ask(channel, request, writer, options.get("timeout")).collect()
    return _decode(got.origin, read_message(got, "find_nan", diagnose_pb2.NanReport))
