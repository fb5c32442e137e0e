"""`info`, `models`, `layers` and `checkpoints`: what a server has, with no pass."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

import layerscope as ls
from layerscope.cli.flags import Json, Layers, ModelName
from layerscope.cli.results import origin_text
from layerscope.cli.settings import Settings
from layerscope.cli.target import Remote, Target
from layerscope.cli.terminal import note, print_json, print_table, say
from layerscope.views.text import count_text


def info(*, as_json: Json = False, remote: Remote) -> None:
    """Show the server's versions, GPUs, CUDA and cuDNN."""
    with Target(remote, Settings()).scope() as scope:
        facts = scope.info(timeout=remote.timeout)
    if as_json:
        print_json(asdict(facts))
        return
    lines = {
        "Server": remote.address or "embedded",
        "layerscope": facts.version,
        "torch": facts.torch_version,
        "CUDA": _library_text(facts.cuda_available, facts.cuda_version),
        "cuDNN": _library_text(facts.cudnn_available, facts.cudnn_version),
        "GPUs": len(facts.gpus),
        **{f"  cuda:{index}": name for index, name in enumerate(facts.gpus)},
    }
    for key, value in lines.items():
        say(f"{key:<12}{value}")


def _library_text(available: bool, version: str) -> str:
    if available:
        return f"available, version {version}"
    return f"not available (torch was built for {version})" if version else "not available"


def models(
    *,
    names: Annotated[
        list[str] | None, Argument(metavar="MODEL", help="Default: all that the server or --config has.")
    ] = None,
    as_json: Json = False,
    target: Target,
) -> None:
    """List models with their weights and preprocessing."""
    if target.takes_specs and not names:
        raise ls.InvalidInput("no server or model is named; give --server, --config, or a spec such as lenet")
    with target.scope(*names or ()) as scope:
        found = [net.info for net in target.resolve(scope, *names)] if names else scope.models(timeout=target.timeout)
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        print_models(found)
    else:
        note("The server has no models")


def print_models(infos: Sequence[ls.ModelInfo]) -> None:
    for each in infos:
        say(each.name + " (untrained)" * each.untrained)
        size = [count_text(each.params, "parameter"), each.dtype, f"on {each.device}"]
        size += [count_text(each.classes, "label")] if each.classes else []
        lines = {"spec": each.spec, "weights": each.weights, "size": ", ".join(filter(None, size))}
        for key, value in (lines | {"recipe": each.recipe or "none: it takes arrays"}).items():
            say(f"  {key:<9}{value}")


def layers(*, model: ModelName, layers: Layers = None, as_json: Json = False, target: Target) -> None:
    """List a model's modules, without running it."""
    with target.model(model) as net:
        found = net.layers(layers or None, timeout=target.timeout)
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
    """List the checkpoints that a server offers."""
    if bool(folders) == bool(remote.address):
        raise ls.InvalidInput("name either a server, which lists its --checkpoints folders, or folders of your own")
    with ls.embedded(checkpoints=folders) if folders else ls.connect(remote.address) as scope:
        found = scope.checkpoints(timeout=remote.timeout)
    if as_json:
        print_json(list(map(asdict, found)))
    elif found:
        print_table(("Checkpoint", "Bytes"), ((each.path, f"{each.size:,}") for each in found), right=("Bytes",))
    else:
        note("There are no checkpoints" + "; a server offers those under its --checkpoints folders" * (not folders))
