"""What the client's seam calls: starting a server, and training a reference network."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any

from torch import nn

from layerscope.errors import Error, InvalidInput
from layerscope.limits import Limits
from layerscope.listening import Listening
from layerscope.views.files import StrPath, expanded
from layerscope_models import training
from layerscope_models.config import ModelConfig, model_config, read_config
from layerscope_models.loading import adopt
from layerscope_models.specs import parse_spec
from layerscope_server.capture.tree import unwrap
from layerscope_server.failures import public_errors
from layerscope_server.hosting.catalogue import Catalogue
from layerscope_server.hosting.folders import CheckpointFolders, Folders
from layerscope_server.hosting.residency import Residency
from layerscope_server.live import Attached
from layerscope_server.rpc.server import Server

__all__ = ["Attached", "Server", "attach", "make_catalogue", "public_errors", "start", "training"]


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
        entries += [(name, each.model_dump(exclude_unset=True)) for name, each in read_config(expanded(config)).items()]
    given = {key: value for key, value in settings.items() if value is not None}
    if given.get("weights", "none") != "none" and len(entries) != 1:
        raise InvalidInput("--weights goes with one model only; give each model its weights in a --config file")
    plan: dict[str, tuple[ModelConfig, nn.Module | None]] = {}
    for name, stated in entries:
        if name in plan:
            raise InvalidInput(f"two models are named {name!r}; name one of them, as in other=SPEC")
        module = stated.pop("module", None)
        plan[name] = model_config(**(stated | given)), module
    return plan


def make_catalogue(
    listening: Listening, limits: Limits | None, checkpoints: Sequence[StrPath] = (), datasets: Sequence[StrPath] = ()
) -> Catalogue:
    if not isinstance(limits, Limits | None):
        raise InvalidInput(f"limits= takes ls.Limits(...), not a {type(limits).__name__}")
    embedded = listening.listen is None
    return Catalogue(
        limits or Limits(),
        CheckpointFolders("--checkpoints", checkpoints, own_files=embedded),
        Folders("--datasets", datasets, own_files=embedded),
    )


def _load_all(residency: Residency, *, strict: bool) -> None:
    """A model that fails is listed with its error. Unless `strict`, that stops the server only if all of them fail."""
    errors = []
    for name in residency.slots:
        try:
            with residency.use(name):
                pass
        except Error as error:
            errors.append(error)
            if strict or len(errors) == len(residency.slots):
                raise errors[0] from None


def start(
    catalogue: Catalogue,
    listening: Listening,
    models: Any,
    config: StrPath | None,
    settings: Mapping[str, Any],
    *,
    lazy: bool,
) -> Server:
    for name, (each, module) in _plan(models, config, settings).items():
        if module is None:
            catalogue.residency.configure(name, each)
        else:
            catalogue.residency.borrow(name, adopt(unwrap(module), each))
    # Before the models are loaded, so that a bad address does not wait for them.
    server = Server(catalogue, listening)
    try:
        if not lazy:
            _load_all(catalogue.residency, strict=listening.listen is None)
        server.start()
    except BaseException:
        server.stop()
        raise
    return server


def attach(module: nn.Module, name: str, listen: str, options: dict[str, Any]) -> Attached:
    if not isinstance(module, nn.Module):
        raise InvalidInput(f"a {type(module).__name__} cannot be attached; pass the nn.Module that is being trained")
    listening = Listening(
        listen, **{each.name: options.pop(each.name) for each in fields(Listening) if each.name in options}
    )
    catalogue = make_catalogue(listening, options.pop("limits", None))
    resident = catalogue.residency.borrow(name, adopt(unwrap(module), model_config(**options)), trained_by_owner=True)

    def serve() -> Server:
        server = Server(catalogue, listening)
        server.start()
        return server

    return Attached(module, resident, serve)
