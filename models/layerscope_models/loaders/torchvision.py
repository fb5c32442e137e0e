"""`torchvision:NAME`, or `torchvision:NAME.WEIGHTS` for other weights than the default."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from PIL import Image
from torchvision import models
from torchvision.transforms.functional import pil_to_tensor

from layerscope_models.config import ModelConfig
from layerscope_models.errors import BadInput, Missing, nearest
from layerscope_models.image_recipe import LibraryRecipe, Steps, blank_image, describe_scaling, stack
from layerscope_models.loaded import Feed, ImageRecipe, LoadedModel
from layerscope_models.loaders.quiet import quiet
from layerscope_models.loaders.weights import UNTRAINED, build_to_fit, fill, holds, unfetched


def load(name: str, config: ModelConfig) -> LoadedModel:
    name, _, tag = name.partition(".")
    name = name.lower()
    if name not in models.list_models():
        raise Missing(
            f"torchvision has no model {name!r}{nearest(name, models.list_models())}: "
            "see torchvision.models.list_models()"
        )
    published = _published(name, tag, config)
    categories = published.meta.get("categories", ())
    classes = config.args.get("num_classes", len(categories))
    with quiet():
        if config.weights is None:
            if classes != len(categories):
                raise BadInput(f"{published} has {len(categories)} classes: add --weights FILE or --weights none")
            try:
                module = models.get_model(name, weights=published, progress=False, **config.args)
            except (OSError, RuntimeError, EOFError) as error:
                raise unfetched(config.spec, error) from error
            weights = str(published)
        else:
            build = partial(models.get_model, name, **_bare_args(name, published, config))
            module, classes = build_to_fit(build, config, len(categories))
            weights = fill(module, config)
    untrained = weights == UNTRAINED
    if hasattr(module, "transform_input"):
        # The flag rescales the input and is no part of a state dict, so a checkpoint cannot tell.
        weights += f", transform_input={module.transform_input}"
    preset = published.transforms()
    recipe, example = _recipe(preset)
    return LoadedModel(
        module,
        config.spec,
        weights,
        untrained=untrained,
        image=recipe,
        labels=tuple(categories) if categories and classes == len(categories) else None,
        example=example,
        predicts="classes" if type(preset).__name__.endswith("Classification") else "nothing",
        activation="sigmoid" if classes == 1 else "softmax",
    )


def _published(name: str, tag: str, config: ModelConfig) -> Any:
    """The published weights, which also give the recipe and the labels."""
    choices = models.get_model_weights(name).__members__
    if not tag:
        return next((each for each in choices.values() if _is_file_of(each, config)), choices["DEFAULT"])
    if tag.upper() not in choices:
        raise Missing(f"torchvision's {name} has no weights {tag!r}: use one of {', '.join(choices)}")
    return choices[tag.upper()]


def _is_file_of(published: Any, config: ModelConfig) -> bool:
    return config.weights_file is not None and published.url.endswith(f"/{config.weights_file.name}")


def _bare_args(name: str, published: Any, config: ModelConfig) -> dict[str, Any]:
    """Builds the network that those weights belong to, and downloads nothing."""
    args: dict[str, Any] = {"weights": None}
    if "weights_backbone" in inspect.signature(models.get_model_builder(name)).parameters:
        args["weights_backbone"] = None
    if name in ("googlenet", "inception_v3"):
        args |= {"init_weights": not config.weights_file, "transform_input": _is_file_of(published, config)}
        if config.weights_file:
            args["aux_logits"] = holds(config, "aux1" if name == "googlenet" else "AuxLogits")
    if name.startswith(("deeplabv3_", "fcn_")):
        args["aux_loss"] = holds(config, "aux_classifier")
    if name.startswith("vit_"):
        args["image_size"] = published.meta["min_size"][0]
    return args


def _recipe(preset: Any) -> tuple[ImageRecipe, Callable[[], Feed]]:
    recipe: ImageRecipe
    match type(preset).__name__:
        case "ImageClassification" | "SemanticSegmentation":
            crop = tuple(preset.crop_size * 2) if hasattr(preset, "crop_size") else None
            size = preset.resize_size[0]
            recipe = Steps(size, crop, tuple(preset.mean), tuple(preset.std), interpolation=preset.interpolation.value)
        case "ObjectDetection":
            recipe = LibraryRecipe(
                lambda images: Feed(([preset(image) for image in images],)),
                "RGB, scale to 0..1, as a list; the model resizes and normalises",
            )
        case "VideoClassification":

            def clip(frames: Sequence[Image.Image]) -> Feed:
                return Feed((preset(stack([pil_to_tensor(frame) for frame in frames])).unsqueeze(0),), samples=1)

            height, width = preset.crop_size
            scaling = describe_scaling(preset.mean, preset.std)
            description = f"the images are the frames of one clip: resize, centre crop {height}×{width}, {scaling}"
            recipe = LibraryRecipe(clip, description, preset.mean, preset.std)
            return recipe, lambda: recipe([blank_image()] * 16)
        case _:  # Optical flow, which takes two batches
            return Steps(mean=(0.5,), std=(0.5,)), lambda: Feed(tuple(torch.zeros(2, 1, 3, 128, 128)))
    return recipe, lambda: recipe([blank_image()])
