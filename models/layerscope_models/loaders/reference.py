"""`lenet`, `lenet-sigmoid`, `alexnet` and `nin`."""

import inspect
from pathlib import Path

from safetensors.torch import load_file

from layerscope_models.config import ModelConfig
from layerscope_models.errors import BadInput, Missing, nearest
from layerscope_models.image_recipe import blank_image
from layerscope_models.loaded import LoadedModel
from layerscope_models.loaders.weights import UNTRAINED, build_to_fit, fill
from layerscope_models.reference import REFERENCES

_LENET = Path(__file__).parents[1] / "weights" / "lenet.safetensors"


def load(name: str, config: ModelConfig) -> LoadedModel:
    if name not in REFERENCES:
        raise Missing(
            f"unknown model {name!r}{nearest(name, REFERENCES)}: use {', '.join(REFERENCES)}, "
            "torchvision:NAME, timm:NAME, hf:NAME, file.py:Factory or package.module:Factory"
        )
    reference = REFERENCES[name]
    default = inspect.signature(reference.build).parameters["num_classes"].default
    module, classes = build_to_fit(reference.build, config, default)
    if name == "lenet" and config.weights is None:
        if classes != default:
            raise BadInput("lenet's own weights have 10 classes: add --weights FILE or --weights none")
        module.load_state_dict(load_file(_LENET))
        weights = "trained on MNIST"
    else:
        weights = fill(module, config)
    return LoadedModel(
        module,
        config.spec,
        weights,
        untrained=weights == UNTRAINED,
        image=reference.recipe,
        labels=reference.labels if classes == default else None,
        example=lambda: reference.recipe([blank_image()]),
        predicts="classes",
        activation="sigmoid" if classes == 1 else "softmax",
    )
