"""`layerscope demo`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import layerscope as ls
from layerscope.cli.commands.predict import Answer, print_prediction
from layerscope.cli.digit import as_mnist, drawn_digit
from layerscope.cli.flags.inputs import Inputs
from layerscope.cli.outputs import check_output
from layerscope.cli.showing import show_page
from layerscope.cli.terminal import say
from layerscope.report import build_report
from layerscope.views.files import numbered_names
from layerscope.views.saving import PICTURES

# A photo goes through the server's own decoder, which knows orientation, colour profiles and HEIC.
_READER = {"spec": "torch.nn:Identity", "image": {"size": 384, "grey": True}, "device": "cpu"}


def demo(
    *,
    image: Annotated[
        Path | None, Argument(metavar="IMAGE", help="A photo or scan of one digit. Default: one that it draws.")
    ] = None,
    out: Annotated[str, Option("--out", "-o", metavar="DIR", help="Where the files go.")] = "layerscope-demo",
    show: Annotated[bool, Option("--show", help="Open the report in a browser.")] = False,
) -> None:
    check_output(f"{out}/", PICTURES, folder=True)
    photos = Inputs([image]).read() if image else None
    if photos and (len(photos.items) > 1 or not isinstance(photos.items[0], Path)):
        raise ls.InvalidInput("the demo reads one image; name a PNG or JPEG file")
    with ls.embedded({"lenet": "lenet", "reader": _READER}) as scope:
        if photos:
            name = photos.names[0]
            digit, steps = as_mnist(scope.model("reader").activations(photos.value, "@input")["@input"][0, 0], name)
        else:
            name, digit, steps = "a drawn 3", drawn_digit(), []
        page = build_report(scope.model("lenet"), ls.image(digit), names=[name])
    assert page.overview and page.prediction
    pictures = {"input": page.inputs["@input"], **page.pictures}
    for stem, grid in zip(numbered_names(pictures), pictures.values(), strict=True):
        grid.save(Path(out, f"{stem}.png"))
    page.overview.save(Path(out, "overview.png"))
    file = page.save(Path(out, "report.html"))

    print(page.summary, end="\n\n")
    if steps:
        say(f"To look like MNIST, {name} was {', '.join(steps)}.")
    print_prediction(page.prediction, [Answer(name, page.prediction.top(3))])
    say()
    say(f"LeNet reads it as {page.prediction.top(1)[0].label}.")
    say(f"Wrote the input, {len(page.pictures)} layers and overview.png in {file.parent}. Open {file}")
    if show:
        show_page(file)
