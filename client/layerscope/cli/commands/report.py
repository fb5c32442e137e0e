"""`layerscope report`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

import layerscope as ls
from layerscope.cli.flags import Json, Layers, ModelName, Show
from layerscope.cli.flags.inputs import Inputs
from layerscope.cli.flags.target import Target
from layerscope.cli.outputs import check_output
from layerscope.cli.results import origin_text
from layerscope.cli.showing import show_page
from layerscope.cli.terminal import note_written, print_json, say
from layerscope.report import build_report, build_run_report
from layerscope.views.files import expanded


def report(
    *,
    model: ModelName,
    inputs: Inputs,
    layers: Layers = None,
    out: Annotated[str, Option("--out", "-o", metavar="FILE", help="The page to write.")] = "report.html",
    as_json: Json = False,
    show: Show = False,
    target: Target,
) -> None:
    """Give a model and an input, or in place of both, the folder of a run that `evaluate` wrote."""
    check_output(out, (".html", ".htm"))
    if not inputs.given and expanded(model).is_dir():
        if layers:
            raise ls.InvalidInput("a run's report shows the layers that it holds; leave -l out")
        page = build_run_report(ls.open_run(model))
    else:
        samples = inputs.read()
        with target.model(model) as net:
            page = build_report(net, samples.value, layers or None, names=samples.names, timeout=target.timeout)
    file = page.save(out)
    if as_json:
        print_json(asdict(page.origin) | {"findings": list(map(asdict, page.findings)), "files": [str(file)]})
    else:
        say(origin_text(page.origin))
        for line in [f"{each.level}: {each.title}. {each.text}" for each in page.findings] or ["No findings."]:
            say(line)
    note_written([file])
    if show:
        show_page(file)
