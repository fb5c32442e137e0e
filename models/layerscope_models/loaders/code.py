"""`file.py:Factory` and `package.module:Factory`: a class, a function or a ready module in the operator's own code."""

import copy
import importlib
import importlib.util
import sys
import traceback
import zlib
from pathlib import Path
from types import ModuleType

from torch import nn

from layerscope_models.config import ModelConfig
from layerscope_models.errors import BadInput, Missing, cause, nearest
from layerscope_models.loaded import LoadedModel
from layerscope_models.loaders.randomness import Randomness
from layerscope_models.loaders.weights import UNTRAINED, cast, fill, partly_untrained
from layerscope_models.paths import expanded
from layerscope_models.specs import LIBRARIES, split_spec


def load(name: str, config: ModelConfig) -> LoadedModel:
    source = split_spec(config.spec)[0]
    with Randomness() as randomness:
        module = _build(source, name, config)
    if config.weights_file:
        return LoadedModel(module, config.spec, fill(cast(module, config), config))
    random = randomness.random_parameters(module)
    weights = f"as {name} builds them"
    # Vectors are left out, because biases and norms start as constants.
    if random and all(key in random or value.ndim < 2 for key, value in module.named_parameters()):
        weights = UNTRAINED
    elif random:
        weights = partly_untrained(weights, random)
    return LoadedModel(module, config.spec, weights, untrained=bool(random))


def _build(source: str, name: str, config: ModelConfig) -> nn.Module:
    try:
        factory: object = _import_file(expanded(source)) if source.endswith(".py") else _import(source)
        for part in name.split("."):
            if not hasattr(factory, part):
                raise Missing(f"{source} has no {name!r}{nearest(part, dir(factory))}: name a class or a function")
            factory = getattr(factory, part)
        if isinstance(factory, nn.Module) and not config.args:
            # An imported package keeps its objects, and two configs must not share one module.
            return factory if source.endswith(".py") else copy.deepcopy(factory)
        module = factory(**config.args) if callable(factory) else factory
    except BadInput:
        raise
    except SystemExit as error:
        raise BadInput(f'{source} exits when imported: put its script under if __name__ == "__main__"') from error
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.endswith(source)]
        where = f" at line {frames[-1].lineno}" if frames else ""
        raise BadInput(f"{config.spec} failed{where}: {cause(error)}; mend the code, or its args") from error
    if not isinstance(module, nn.Module):
        raise BadInput(f"{config.spec} gave a {type(module).__name__}: it must give a torch.nn.Module")
    return module


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise Missing(f"there is no file {str(path)!r}: check the path")
    # Two models may both live in a model.py, and neither may shadow an installed package.
    name = f"{path.stem.replace('.', '_')}_{zlib.crc32(bytes(path.resolve())):08x}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    _search(path.resolve().parent)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import(name: str) -> ModuleType:
    _search(Path.cwd())
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise Missing(
            f"{name!r} is no installed Python module{nearest(name, LIBRARIES)}: "
            "install it, or use file.py:Factory, torchvision:NAME, timm:NAME or hf:NAME"
        ) from error


def _search(folder: Path) -> None:
    """Lets the code import its neighbours, as it can when run as a script, and later too, from inside `forward`."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
