"""`explain` and `attention`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from layerscope.cli.flags import Layers, ModelName, Show
from layerscope.cli.flags.inputs import Inputs
from layerscope.cli.flags.steering import Aim, Edits
from layerscope.cli.flags.target import Target
from layerscope.cli.outputs import check_output
from layerscope.cli.results import ARRAY, GRID, Delivery, origin_text
from layerscope.cli.showing import show_pictures
from layerscope.cli.terminal import json_record, note, note_written, print_json, print_table, say
from layerscope.views.saving import ARRAYS, PICTURES
from layerscope.views.text import number_text

_NUMBERS = ("Probability", "Score", "Completeness error")


@dataclass(frozen=True)
class Look:
    cmap: Annotated[str | None, Option(metavar="TEXT", help="The colour map.")] = None
    width: Annotated[int | None, Option(metavar="INTEGER", help="The picture's width, in pixels.")] = None


@dataclass(frozen=True)
class Method:
    method: Annotated[Literal["gradcam", "saliency", "integrated_gradients"], Option(help="How to attribute.")] = (
        "gradcam"
    )
    layer: Annotated[str | None, Option(metavar="NAME", help="Grad-CAM's layer. Default: chosen for you.")] = None
    steps: Annotated[int | None, Option(metavar="INTEGER", help="Steps of integrated gradients. Default 50.")] = None


def explain(
    *,
    model: ModelName,
    inputs: Inputs,
    method: Method,
    aim: Aim,
    edits: Edits,
    delivery: Delivery,
    show: Show = False,
    look: Look,
    target: Target,
) -> None:
    """-o takes .png, .jpg or .webp for the picture, or .npy, .npz or .safetensors for the values."""
    check_output(delivery.out, (*PICTURES, *ARRAYS))
    x = inputs.read().value
    options: dict[str, Any] = asdict(method) | asdict(look) | {"target": aim.read(), "edits": edits.read()}
    with target.model(model) as net:
        found = net.explain(x, timeout=target.timeout, **options)
    files = [] if delivery.out is None else [found.save(delivery.out)]
    if delivery.as_json:
        targets = list(map(json_record, found.targets))
        facts = {"method": found.method, "layer": found.layer, "shape": found.values.shape, "targets": targets}
        print_json(asdict(found.origin) | facts | {"tokens": found.tokens, "files": list(map(str, files))})
    else:
        say(f"{origin_text(found.origin)}: {found.method} at {found.layer}")
        rows = []
        for index, each in enumerate(found.targets):
            numbers = (each.probability, each.score, each.completeness_error)
            rows.append(
                (str(index), each.label, *("" if number is None else number_text(number) for number in numbers))
            )
        print_table(("Sample", "Target", *_NUMBERS), rows, right=_NUMBERS)
        if not files and not show:
            note("Save the picture with -o FILE.png, or open it with --show")
    note_written(files)
    if show:
        show_pictures([found.grid])


def attention(
    *,
    model: ModelName,
    inputs: Inputs,
    layers: Layers = None,
    query: Annotated[int | None, Option(metavar="INDEX", help="Draw where this token or patch looks.")] = None,
    sample: Annotated[int, Option(metavar="INTEGER", help="The sample to draw.")] = 0,
    edits: Edits,
    delivery: Delivery,
    show: Show = False,
    look: Look,
    target: Target,
) -> None:
    """-o takes a folder for all pictures, a picture file for one layer or else the rollout, or .npz or .safetensors."""
    check_output(delivery.out, (*PICTURES, *ARRAYS), folder=True)
    suffix = Path(delivery.out or "").suffix.lower()
    arrays = suffix in ARRAYS if delivery.out else not show
    x = inputs.read().value
    options: dict[str, Any] = asdict(look) | {"query": query, "sample": sample, "edits": edits.read()}
    with target.model(model) as net:
        found = net.attention(
            x, layers or None, arrays=arrays, pictures=show or not arrays, timeout=target.timeout, **options
        )
    if arrays:
        delivery.deliver(found, ARRAY)
    else:
        delivery.deliver(found.pictures(single=suffix in PICTURES), GRID)
    if show:
        show_pictures((found.grids if layers else found.pictures(single=True)).values())
