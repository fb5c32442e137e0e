"""From a config, or from a caller's live module, to a model that is ready to serve."""

import sys
import threading
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import nn

from layerscope_models.config import ModelConfig
from layerscope_models.devices import choose_device
from layerscope_models.errors import BadInput, Missing, cause
from layerscope_models.image_recipe import LibraryRecipe, Steps, blank_image, describe_scaling, normalises
from layerscope_models.labels import read_labels
from layerscope_models.loaded import Feed, LoadedModel
from layerscope_models.loaders.weights import cast
from layerscope_models.paths import expanded
from layerscope_models.specs import LIBRARIES, split_spec

# A loader's package, and the extra that installs it.
_NEEDS = {"torchvision": ("torchvision", "server"), "timm": ("timm", "timm"), "hf": ("transformers", "transformers")}

# Loading borrows process-wide state: the random generator, and the switches that silence libraries.
_LOADING = threading.RLock()


def load(config: ModelConfig) -> LoadedModel:
    """Builds the model in eval mode, on its device and in its dtype."""
    source, name = split_spec(config.spec)
    if config.device_map and (source != "hf" or config.device or config.weights):
        raise BadInput("device_map goes with an hf: model's own weights, and in place of device: remove one of them")
    if config.weights_file and not config.weights_file.exists():
        raise Missing(f"there is no weights file {config.weights!r}: check the path")
    device = choose_device(config.device)
    if source in _NEEDS:
        _require(source)
    loader = source if source in LIBRARIES else "code" if source else "reference"
    with _LOADING, torch.random.fork_rng(devices=[]):
        # Untrained weights are then the same in every replica and after every restart.
        torch.default_generator.manual_seed(0)
        try:
            model: LoadedModel = import_module(f"layerscope_models.loaders.{loader}").load(name, config)
            if not config.device_map:
                # transformers has cast it already, and keeps some layers in float32 on purpose.
                (model.module if source == "hf" else cast(model.module, config)).to(device)
        except BadInput:
            raise
        except Exception as error:
            raise BadInput(f"cannot load {config.spec}: {cause(error)}; check its spec, args and device") from error
        model.module.eval()
        return _as_configured(_as_its_library_says(model) if loader == "code" else model, config)


def adopt(module: nn.Module, config: ModelConfig | None = None) -> LoadedModel:
    """Wraps a caller's own module, which is neither changed, moved nor run."""
    config = config or ModelConfig()
    device = choose_device(config.device) if config.device else None
    tensors = list(module.parameters())
    changes = {
        "device": device and any(each.device != torch.empty(0, device=device).device for each in tensors),
        "dtype": config.dtype and any(str(each.dtype) != f"torch.{config.dtype}" for each in tensors),
    }
    for key in ("weights", "device", "dtype", "device_map", "args"):
        if changes.get(key, getattr(config, key)):
            raise BadInput(f"a live module is served as it is, so {key} cannot be set: change the module itself")
    model = LoadedModel(module, config.spec or type(module).__name__, "the live module's own")
    with _LOADING:
        return _as_configured(_as_its_library_says(model), config)


def _require(library: str) -> None:
    package, extra = _NEEDS[library]
    if find_spec(package) is None:
        raise Missing(f"this model needs {package}: pip install 'layerscope[{extra}]'")


def _as_its_library_says(model: LoadedModel) -> LoadedModel:
    """A module from someone's own code may still be a transformers or timm model, which describes its own head."""
    module = model.module
    if type(module).__module__.startswith("timm.") and not getattr(module, "num_classes", 0):
        return replace(model, predicts="nothing")
    modeling = sys.modules.get("transformers.modeling_utils")
    if modeling and isinstance(module, modeling.PreTrainedModel):
        from layerscope_models.loaders.hf_head import with_head

        return with_head(model)
    return model


def _as_configured(model: LoadedModel, config: ModelConfig) -> LoadedModel:
    """What the operator states wins over what the loader knows."""
    if config.predicts or (config.activation and model.predicts in (None, "nothing")):
        model = replace(model, predicts=config.predicts or "classes")
    if config.tokenizer and not model.text:
        _require("hf")
        from layerscope_models.loaders.hf_text import load_tokenizer, with_tokenizer

        model = with_tokenizer(model, load_tokenizer(config.tokenizer), config.max_tokens)
    stated: dict[str, Any] = {"activation": config.activation or model.activation}
    if config.image:
        own = model.image
        unstated = {"mean", "std"} - config.image.model_fields_set
        if unstated and isinstance(own, Steps | LibraryRecipe) and normalises(own.mean, own.std):
            raise BadInput(
                f"image replaces the whole recipe of {model.spec} ({describe_scaling(own.mean, own.std)}): "
                "state image.mean and image.std too (0 and 1 for no normalisation)"
            )
        recipe = config.image.recipe()
        stated |= {"image": recipe, "example": lambda: recipe([blank_image()])}
    if config.labels is not None:
        stated["labels"] = read_labels(expanded(config.labels)) if isinstance(config.labels, Path) else config.labels
    if shape := config.input_shape:
        stated["example"] = lambda: Feed((torch.zeros(1, *shape, dtype=getattr(torch, config.input_dtype)),))
    return replace(model, **stated)
