"""`layerscope watch`."""

from contextlib import ExitStack, closing, suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import layerscope as ls
from layerscope.cli.flags import Layers
from layerscope.cli.flags.target import Remote
from layerscope.cli.outputs import check_output
from layerscope.cli.results import STATS, print_results
from layerscope.cli.terminal import note, note_written, print_json, say
from layerscope.options import GridOptions, Reduction
from layerscope.views.files import expanded
from layerscope.views.text import count_text

_ATTACHED = "127.0.0.1:50051"  # Where `ls.attach` listens by default.
_PICTURE_OPTIONS = GridOptions.__annotations__.keys() - Reduction.__annotations__.keys()


def watch(
    *,
    model: Annotated[
        str | None, Argument(metavar="MODEL", help="The name given to ls.attach. Default: the only one.")
    ] = None,
    layers: Layers = None,
    every: Annotated[int, Option(metavar="INTEGER", min=1, help="Watch one step in this many.")] = 10,
    steps: Annotated[int | None, Option(metavar="INTEGER", min=1, help="Stop after so many watched steps.")] = None,
    out: Annotated[Path | None, Option("--out", "-o", metavar="DIR", help="Write each step's pictures here.")] = None,
    tensorboard: Annotated[Path | None, Option(metavar="DIR", help="Write TensorBoard events here.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print a line of JSON for each step.")] = False,
    options: GridOptions,
    remote: Remote,
) -> None:
    """-l takes layers, parameters ('*.weight') and gradients ('*.weight@grad'). The server is 127.0.0.1:50051 unless
    another is named. With -o, the default style is standardized: a file for each channel, and a contact sheet.
    """
    for folder in filter(None, (out, tensorboard)):
        check_output(f"{folder}/", (), folder=True)
    probes = _probes(layers or [], options, files=out is not None, events=tensorboard is not None)
    with ExitStack() as stack:
        events = None
        if tensorboard:
            from layerscope.live.tensorboard import EventLog

            events = stack.enter_context(closing(EventLog(expanded(tensorboard))))
        scope = stack.enter_context(ls.connect(remote.address or _ATTACHED))
        net = scope.model(model or _only_model(scope, remote.timeout), timeout=remote.timeout)
        stream = stack.enter_context(net.watch(*probes, every=every, timeout=remote.timeout))
        note(f"Watching {net.name}, every {count_text(every, 'step')}; Ctrl-C stops watching and training goes on")
        count = 0
        with suppress(KeyboardInterrupt):
            for step in islice(stream, steps):
                files = _save(step.by_probe[1], expanded(out)) if out else []
                if events:
                    events.write(step)
                _print(step, files, as_json=as_json)
                count += 1
        note(f"Watched {count_text(count, 'step')}" + (f", and skipped {stream.skipped:,}" if stream.skipped else ""))


def _only_model(scope: ls.Scope, timeout: float | None) -> str:
    names = [info.name for info in scope.models(timeout=timeout) if info.state == "attached"]
    if not names:
        raise ls.InvalidInput(f"no model at {scope.address} is being trained; call ls.attach(model) in its script")
    return names[0]


def _probes(layers: list[str], options: GridOptions, *, files: bool, events: bool) -> list[ls.Probe]:
    reduction: Any = {key: value for key, value in options.items() if key not in _PICTURE_OPTIONS}
    probes = [ls.stats(layers or None, **reduction)]
    if not files and len(reduction) == len(options):
        return probes
    if not files and not events:
        raise ls.InvalidInput("the pictures have nowhere to go; add -o DIR or --tensorboard DIR")
    drawing: GridOptions = {"style": "standardized", **options} if files else options
    # A contact sheet of activations begins with the input, which a script that hides its calls cannot give.
    activations = any(not item.startswith("!") and not item.endswith(("@grad", "weight", "bias")) for item in layers)
    with_input = activations and drawing.get("style") == "standardized"
    return [*probes, ls.grids(["@input"] * with_input + layers or None, **drawing)]


def _save(grids: ls.Results[ls.Grid], folder: Path) -> list[Path]:
    if not grids:
        return []
    if all(grid.style == "standardized" for grid in grids.values()):
        return grids.save(f"{folder}/")
    return grids.save(f"{folder}/{datetime.now():%Y%m%d-%H%M%S-%f}/")


def _print(step: ls.Step, files: list[Path], *, as_json: bool) -> None:
    stats = step.by_probe[0]
    if as_json:
        facts = {key: getattr(step, key) for key in ("index", "training", "skipped", "scaled")}
        results = {name: each.to_dict() for name, each in stats.items()}
        print_json(facts | {"results": results, "files": list(map(str, files))})
        return
    remarks = ["training" if step.training else "evaluating"]
    remarks += [f"{step.skipped:,} skipped before it"] * bool(step.skipped)
    remarks += ["gradients as backward left them, with any loss scale"] * step.scaled
    say(f"Step {step.index:,} ({', '.join(remarks)})")
    print_results(stats, STATS)
    note_written(files)
    say()
