"""Arrays, pictures and statistics, as a table or as JSON, and as files."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from numpy.typing import NDArray
from typer import Option

import layerscope as ls
from layerscope.cli.flags import Json
from layerscope.cli.outputs import check_output
from layerscope.cli.terminal import note_written, print_json, print_table, say
from layerscope.views.saving import PICTURES
from layerscope.views.text import number_text, shape_text

_NUMBERS = ("Mean", "Std", "Min", "Max", "Zeros")


def origin_text(origin: ls.Origin) -> str:
    weights = "" if origin.weights in ("", "untrained", origin.source) else f", weights: {origin.weights}"
    return origin.source + " (untrained)" * origin.untrained + weights


@dataclass(frozen=True)
class Kind:
    """How one kind of value is written out."""

    head: tuple[str, ...]
    row: Callable[[Any, str], Sequence[str]]
    """The cells after the name, from a value and its layout."""
    facts: Callable[[Any], dict[str, Any]]


def _array_row(array: NDArray[Any], layout: str) -> Sequence[str]:
    return shape_text(array.shape), layout, str(array.dtype), f"{array.nbytes:,}"


def _grid_facts(grid: ls.Grid) -> dict[str, Any]:
    return {key: getattr(grid, key) for key in ("title", "style", "format", "width", "height", "notes")}


def _stats_row(stats: ls.Stats, _: str) -> Sequence[str]:
    numbers = map(number_text, (stats.mean, stats.std, stats.min, stats.max))
    zeros = _share_text(stats.zeros, stats.count)
    dead = "" if stats.dead is None else str(stats.dead)
    if stats.dead:
        dead = f"{stats.dead:,}/{stats.channels:,} ({_share_text(stats.dead, stats.channels)})"
    broken = ", ".join(f"{count:,} {what}" for count, what in ((stats.nan, "NaN"), (stats.inf, "Inf")) if count)
    return shape_text(stats.shape), *numbers, zeros, stats.sparkline, dead, broken


def _share_text(part: int, whole: int | None) -> str:
    """A percentage that is 0% or 100% only if it is exactly that."""
    if not whole:
        return ""
    text = f"{part / whole:.0%}"
    return {"0%": "<1%", "100%": ">99%"}.get(text, text) if 0 < part < whole else text


ARRAY = Kind(
    ("Shape", "Layout", "Dtype", "Bytes"), _array_row, lambda array: {"shape": array.shape, "dtype": str(array.dtype)}
)
GRID = Kind(("Pixels", "Style"), lambda grid, _: (shape_text((grid.width, grid.height)), grid.style), _grid_facts)
STATS = Kind(("Shape", *_NUMBERS, "Histogram", "Dead", "Non-finite"), _stats_row, ls.Stats.to_dict)


def print_results(results: ls.Results[Any], kind: Kind) -> None:
    rows = ((name, *kind.row(value, results.layouts.get(name, ""))) for name, value in results.items())
    print_table(("Name", *kind.head), rows, right=(*_NUMBERS, "Bytes"))


@dataclass(frozen=True)
class Delivery:
    out: Annotated[
        str | None, Option("--out", "-o", metavar="PATH", help="Save here, in a form that is listed above.")
    ] = None
    as_json: Json = False

    def check_pictures(self, *, shown: bool) -> None:
        if self.out is None and not shown and not self.as_json:
            raise ls.InvalidInput("the pictures have nowhere to go; add -o pictures/ or --show")
        check_output(self.out, PICTURES, folder=True)

    def deliver(self, results: ls.Results[Any], kind: Kind, samples: Sequence[tuple[int, str]] = ()) -> None:
        """`samples` has the index in the batch and the name of each that the results hold, in their order."""
        files = [] if self.out is None else results.save(self.out)
        if self.as_json:
            values = {name: kind.facts(each) | {"layout": results.layouts.get(name)} for name, each in results.items()}
            print_json(
                asdict(results.origin)
                | {
                    "samples": [{"index": index, "input": name} for index, name in samples],
                    "tokens": results.tokens,
                    "mask": None if results.mask is None else results.mask.tolist(),
                    "results": values,
                    "files": list(map(str, files)),
                }
            )
        else:
            say(origin_text(results.origin))
            for index, name in samples:
                say(f"Sample {index}: {name}" + _tokens_text(results, index))
            print_results(results, kind)
        note_written(files)


def _tokens_text(results: ls.Results[Any], sample: int) -> str:
    if results.tokens is None or results.mask is None:
        return ""
    return f"  {[token for token, real in zip(results.tokens[sample], results.mask[sample], strict=True) if real]}"
