"""What the client's seam calls: starting a server, and training a reference network."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from layerscope.errors import InvalidInput
from layerscope_models import training
from layerscope_models.config import ModelConfig, model_config, read_config
from layerscope_models.loading import adopt, load
from layerscope_models.specs import parse_spec
from layerscope_server.capture.resident import Resident
from layerscope_server.catalogue import Catalogue
from layerscope_server.checkpoint_folders import CheckpointFolders
from layerscope_server.failures import public_errors
from layerscope_server.limits import Limits
from layerscope_server.rpc.server import Server

__all__ = ["Server", "public_errors", "start", "training"]

StrPath = str | os.PathLike[str]


def _entries(models: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each model's name and settings, from any of the forms that `ls.embedded` takes."""
    if isinstance(models, str):
        name, spec = parse_spec(models)
        yield name, {"spec": spec}
    elif isinstance(models, nn.Module):
        yield type(models).__name__, {"module": models}
    elif isinstance(models, Mapping):
        for name, value in models.items():
            key = "module" if isinstance(value, nn.Module) else "spec"
            yield str(name), dict(value) if isinstance(value, Mapping) else {key: value}
    elif isinstance(models, Sequence):
        for each in models:
            yield from _entries(each)
    else:
        raise InvalidInput(
            f"a {type(models).__name__} is no model; pass a spec, or a dict of names to specs or modules"
        )


def _plan(
    models: Any, config: StrPath | None, settings: Mapping[str, Any]
) -> dict[str, tuple[ModelConfig, nn.Module | None]]:
    entries = list(_entries(models))
    if config is not None:
        entries += [(name, each.model_dump(exclude_unset=True)) for name, each in read_config(Path(config)).items()]
    given = {key: value for key, value in settings.items() if value is not None}
    if given.get("weights", "none") != "none" and len(entries) != 1:
        raise InvalidInput("--weights goes with one model only; give each model its weights in a --config file")
    plan: dict[str, tuple[ModelConfig, nn.Module | None]] = {}
    for name, fields in entries:
        if name in plan:
            raise InvalidInput(f"two models are named {name!r}; name one of them, as in other=SPEC")
        module = fields.pop("module", None)
        plan[name] = model_config(**(fields | given)), module
    return plan


def start(
    models: Any,
    *,
    listen: str | None,
    config: StrPath | None = None,
    checkpoints: Sequence[StrPath] = (),
    settings: Mapping[str, Any] | None = None,
) -> Server:
    """Loads the models and serves them. With no `listen`, the server is embedded: private to this user."""
    with public_errors():
        plan = _plan(models, config, settings or {})
        catalogue = Catalogue(CheckpointFolders(checkpoints, own_files=listen is None))
        # Before the models, so that a bad address does not wait for them.
        server = Server(catalogue, listen, Limits())
        try:
            for name, (each, module) in plan.items():
                loaded = load(each) if module is None else adopt(module, each)
                catalogue.add(Resident(name, loaded, borrowed=module is not None))
        except BaseException:
            server.stop()
            raise
        server.start()
        return server
