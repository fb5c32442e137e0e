"""`timm:NAME`, with any name that `timm.create_model` takes."""

from functools import partial
from typing import Any

import huggingface_hub.utils  # noqa: F401  (so that `quiet` finds its progress bars)
import timm
import torch
from timm.data.config import resolve_data_config
from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset
from timm.data.transforms_factory import create_transform

from layerscope_models.config import ModelConfig
from layerscope_models.errors import Missing, nearest
from layerscope_models.image_recipe import LibraryRecipe, describe_scaling, stack
from layerscope_models.loaded import Feed, LoadedModel
from layerscope_models.loaders.quiet import quiet
from layerscope_models.loaders.randomness import Randomness
from layerscope_models.loaders.weights import UNTRAINED, build_to_fit, fill, partly_untrained, unfetched


def load(name: str, config: ModelConfig) -> LoadedModel:
    if ":" not in name and not timm.is_model(name):
        raise Missing(f"timm has no model {name!r}{nearest(name, timm.list_models())}: see timm.list_models()")
    random: list[str] = []
    module: Any
    with quiet():
        if config.weights is None:
            try:
                with Randomness() as randomness:
                    module = timm.create_model(name, pretrained=True, **config.args)
            except (TypeError, AssertionError):  # Wrong args, which no other weights would mend
                raise
            except Exception as error:
                raise unfetched(config.spec, error) from error
            weights = module.pretrained_cfg.get("hf_hub_id") or name
            # timm quietly leaves out what does not fit, such as a head with another class count.
            if random := randomness.random_parameters(module):
                weights = partly_untrained(weights, random)
        else:
            module, _ = build_to_fit(partial(timm.create_model, name, pretrained=False), config)
            weights = fill(module, config)
    classes = getattr(module, "num_classes", 0)
    data = _data_config(module, config)
    return LoadedModel(
        module,
        config.spec,
        weights,
        untrained=bool(random) or weights == UNTRAINED,
        image=_recipe(data),
        labels=_labels(module.pretrained_cfg) if classes == module.pretrained_cfg.get("num_classes") else None,
        example=lambda: Feed((torch.zeros(1, *data["input_size"]),)),
        predicts="classes" if classes else "nothing",
        activation="sigmoid" if classes == 1 else "softmax",
    )


def _data_config(module: Any, config: ModelConfig) -> dict[str, Any]:
    data: dict[str, Any] = resolve_data_config(model=module)
    channels, *size = data["input_size"]
    size = config.args.get("img_size", size)
    data["input_size"] = (config.args.get("in_chans", channels), *([size, size] if isinstance(size, int) else size))
    return data


def _recipe(data: dict[str, Any]) -> LibraryRecipe | None:
    channels, height, width = data["input_size"]
    if channels not in (1, 3) or channels != len(data["mean"]):
        return None
    transform = create_transform(**data)
    return LibraryRecipe(
        lambda images: Feed((stack([transform(image) for image in images]),)),
        f"timm's: resize ({data['interpolation']}), {data['crop_mode']} crop of {data['crop_pct']:.1%} "
        f"to {height}×{width}, {describe_scaling(data['mean'], data['std'])}",
        data["mean"],
        data["std"],
        "L" if channels == 1 else "RGB",
    )


def _labels(published: dict[str, Any]) -> tuple[str, ...] | None:
    if names := published.get("label_names"):
        descriptions = published.get("label_descriptions") or {}
        return tuple(descriptions.get(name, name) for name in names)
    subset = infer_imagenet_subset(published)
    return tuple(ImageNetInfo(subset).label_descriptions()) if subset else None
