"""`info`, `health`, `models`, `layers` and `checkpoints`: what a server has."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import layerscope as ls
from layerscope._connect import is_serving
from layerscope.cli.flags import Json, Layers, ModelName, Ops
from layerscope.cli.flags.inputs import Inputs
from layerscope.cli.flags.target import Remote, Target
from layerscope.cli.results import origin_text
from layerscope.cli.terminal import note, print_json, print_table, say
from layerscope.views.text import count_text


def info(*, as_json: Json = False, remote: Remote) -> None:
    with Target(remote).scope() as scope:
        facts = scope.info(timeout=remote.timeout)
    if as_json:
        print_json(asdict(facts))
        return
    lines = {
        "Server": scope.address if remote.address else "embedded",
        "layerscope": facts.version,
        "torch": facts.torch_version,
        "CUDA": _library_text(facts.cuda_available, facts.cuda_version),
        "cuDNN": _library_text(facts.cudnn_available, facts.cudnn_version),
        "GPUs": len(facts.gpus),
        **{f"  cuda:{index}": name for index, name in enumerate(facts.gpus)},
    }
    for key, value in lines.items():
        say(f"{key:<12}{value}")


def health(*, remote: Remote) -> None:
    """It needs no token."""
    if not remote.address:
        raise ls.InvalidInput("no server is named; give --server, or set LAYERSCOPE_SERVER")
    if not is_serving(remote.address, remote.timeout):
        raise ls.Unavailable("the server is loading its models, stopping, or has a failed GPU; wait, or see its log")
    say("Serving")


def _library_text(available: bool, version: str) -> str:
    if available:
        return f"available, version {version}"
    return f"not available (torch was built for {version})" if version else "not available"


def models(
    *,
    names: Annotated[
        list[str] | None,
        Argument(metavar="MODEL", help="Names or specs. Default: all that the server or --config has."),
    ] = None,
    load: Annotated[list[str] | None, Option(metavar="NAME", help="First load this model. Repeatable.")] = None,
    unload: Annotated[list[str] | None, Option(metavar="NAME", help="First unload this model. Repeatable.")] = None,
    reload: Annotated[list[str] | None, Option(metavar="NAME", help="First reload this model. Repeatable.")] = None,
    as_json: Json = False,
    target: Target,
) -> None:
    if (load or unload or reload) and not target.remote.address:
        raise ls.InvalidInput("--load, --unload and --reload act on a running server; give --server")
    if target.takes_specs and not names:
        raise ls.InvalidInput("no server or model is named; give --server, --config, or a spec such as lenet")
    with target.scope(*names or ()) as scope:
        for action, chosen in ((ls.Model.unload, unload), (ls.Model.reload, reload), (ls.Model.load, load)):
            for name in chosen or ():
                action(scope.model(name, timeout=target.timeout), timeout=target.timeout)
        if not names:
            found = scope.models(timeout=target.timeout)
        elif target.remote.address:  # To look at a running server loads nothing there.
            found = [scope.model(name, timeout=target.timeout).info for name in names]
        else:
            found = [net.info for net in target.resolve(scope, *names)]
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        print_models(found)
    else:
        note("The server has no models")


def print_models(infos: Sequence[ls.ModelInfo]) -> None:
    for each in infos:
        say(each.name + " (untrained)" * each.untrained)
        lines = {"spec": each.spec, "state": each.state}
        if each.device:
            size = [
                count_text(each.params, "parameter"),
                each.dtype,
                each.classes and count_text(each.classes, "label"),
            ]
            lines |= {
                "state": f"{each.state} on {each.device}, {count_text(each.bytes, 'byte')}",
                "weights": each.weights,
                "size": ", ".join(map(str, filter(None, size))),
                "recipe": each.recipe or "none: it takes arrays",
            }
        for key, value in (lines | {"error": each.error}).items():
            if value:
                say(f"  {key:<9}{value}")


def layers(
    *, model: ModelName, inputs: Inputs, layers: Layers = None, ops: Ops = False, as_json: Json = False, target: Target
) -> None:
    """Only --ops runs the model: on INPUT, or on a blank one."""
    if inputs.given and not ops:
        raise ls.InvalidInput("modules are listed without a pass; leave the input out, add --ops, or select with -l")
    x = inputs.read().value if inputs.given else None
    with target.model(model) as net:
        found = net.layers(layers or None, ops=ops, x=x, timeout=target.timeout)
    origin = ls.Origin(net.name, net.info.weights, net.info.untrained)
    if as_json:
        print_json(asdict(origin) | {"layers": list(map(asdict, found))})
        return
    say(origin_text(origin))
    rows = ((each.name, each.type, str(each.depth), f"{each.params:,}") for each in found)
    print_table(("Name", "Type", "Depth", "Params"), rows, right=("Depth", "Params"))


def checkpoints(
    *,
    folders: Annotated[
        list[Path] | None, Argument(metavar="DIR", help="With no server: folders of your own to look in.")
    ] = None,
    as_json: Json = False,
    remote: Remote,
) -> None:
    if not folders and not remote.address:
        raise ls.InvalidInput("there is nowhere to look; name folders of your own, or give --server")
    with Target(remote).scope(checkpoints=folders or ()) as scope:
        found = scope.checkpoints(timeout=remote.timeout)
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        print_table(("Checkpoint", "Bytes"), ((each.path, f"{each.size:,}") for each in found), right=("Bytes",))
    else:
        note("There are no checkpoints" + "; a server offers those under its --checkpoints folders" * (not folders))
