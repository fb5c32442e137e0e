"""`hf:NAME`: a transformers model from the hub or from a folder. Code that comes with a model is never run."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import transformers
from transformers.utils.hub import cached_file

from layerscope_models.config import ModelConfig
from layerscope_models.errors import BadInput, Missing, cause
from layerscope_models.image_recipe import blank_image
from layerscope_models.loaded import Feed, LoadedModel
from layerscope_models.loaders.hf_head import keywords, with_head
from layerscope_models.loaders.hf_media import Sounds, image_recipe
from layerscope_models.loaders.hf_text import load_tokenizer, with_tokenizer
from layerscope_models.loaders.quiet import quiet
from layerscope_models.loaders.weights import UNTRAINED, fill, partly_untrained, unfetched
from layerscope_models.paths import expanded

# These args say where the files are, so the tokenizer and the processor need them too.
_WHERE = ("revision", "subfolder", "cache_dir", "local_files_only")


def load(name: str, config: ModelConfig) -> LoadedModel:
    if "trust_remote_code" in config.args:
        raise BadInput("a hub model's own code is never run: read it, then load it in a file.py:Factory of yours")
    if name.startswith((".", "/", "~")):
        name = str(expanded(name))
        if not (Path(name) / config.args.get("subfolder", "") / "config.json").is_file():
            raise Missing(f"{name!r} is no folder with a config.json: name one that save_pretrained wrote")
    where = {key: value for key, value in config.args.items() if key in _WHERE}
    with quiet():
        model = with_head(_build(name, config, where))
        return _with_recipes(model, name, config, where)


def _build(name: str, config: ModelConfig, where: dict[str, Any]) -> LoadedModel:
    try:
        saved, _ = transformers.PretrainedConfig.get_config_dict(name, **where)
        if "AutoConfig" in saved.get("auto_map", ()) and saved.get("model_type") not in transformers.CONFIG_MAPPING:
            raise _needs_code(config.spec)
        settings, args = transformers.AutoConfig.from_pretrained(
            name, trust_remote_code=False, return_unused_kwargs=True, **config.args
        )
    except OSError as error:
        raise Missing(
            f"cannot fetch {config.spec} ({cause(error)}): check the name and the network, or name a local folder; "
            "--weights FILE and --weights none need its config.json too"
        ) from error
    args = {key: value for key, value in args.items() if key in config.args}
    kind = _model_class(settings, config.spec)
    if config.weights is not None:
        args = {key: value for key, value in args.items() if key not in _WHERE}
        module = kind._from_config(settings, dtype=config.dtype or settings.dtype, **args)
        weights = fill(module, config)
        return LoadedModel(module, config.spec, weights, untrained=weights == UNTRAINED)
    if config.device_map and find_spec("accelerate") is None:
        raise Missing("device_map needs accelerate: pip install 'layerscope[transformers]'")
    try:
        module, report = kind.from_pretrained(
            name,
            config=settings,
            dtype=config.dtype or "auto",
            device_map=config.device_map,
            output_loading_info=True,
            **{"ignore_mismatched_sizes": True} | where | args,
        )
    except OSError as error:
        raise unfetched(config.spec, error) from error
    random = sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])})
    # Only training reads the vector that stands in for masked speech, and many checkpoints leave it out.
    random = [key for key in random if not key.endswith("masked_spec_embed")]
    return LoadedModel(module, config.spec, partly_untrained(name, random) if random else name, untrained=bool(random))


def _model_class(settings: Any, spec: str) -> Any:
    if not settings.architectures:
        bare = transformers.MODEL_MAPPING[type(settings)]
        return bare[0] if isinstance(bare, tuple) else bare
    name = settings.architectures[0]
    kind = getattr(transformers, name, None)
    if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
        return kind
    if getattr(settings, "auto_map", None):
        raise _needs_code(spec)
    raise BadInput(f"transformers has no class {name!r} for {spec}: upgrade it, or set architectures in args")


def _needs_code(spec: str) -> BadInput:
    return BadInput(f"{spec} needs its own code, which is never run: read it, then load it in a file.py:Factory")


def _with_recipes(model: LoadedModel, name: str, config: ModelConfig, where: dict[str, Any]) -> LoadedModel:
    def has(*files: str) -> bool:
        return any(cached_file(name, file, _raise_exceptions_for_missing_entries=False, **where) for file in files)

    module: Any = model.module
    inputs = keywords(module) & {"input_ids", "pixel_values", "input_values", "input_features"}
    examples = []
    if "input_ids" in inputs:
        # Without its files transformers makes up a tokenizer with an empty vocabulary.
        if config.tokenizer:
            model = with_tokenizer(model, load_tokenizer(config.tokenizer), config.max_tokens)
        elif has("tokenizer_config.json", "tokenizer.json", "vocab.json", "vocab.txt", "spiece.model"):
            model = with_tokenizer(model, load_tokenizer(name, **where), config.max_tokens)
        if model.example:
            examples.append(model.example)
    elif model.predicts == "next_decoder_token" and has("tokenizer_config.json", "tokenizer.json"):
        model = replace(model, labels=with_tokenizer(model, load_tokenizer(name, **where), None).labels)
    timm_inside = module.config.model_type == "timm_wrapper"
    if inputs - {"input_ids"} and (timm_inside or has("preprocessor_config.json", "processor_config.json")):
        if "pixel_values" in inputs:
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False, **where)
            image = image_recipe(processor, module)
            model = replace(model, image=image)
            examples.append(lambda: image([blank_image()] * getattr(module.config, "num_frames", 1)))
        else:
            extractor = transformers.AutoFeatureExtractor.from_pretrained(name, trust_remote_code=False, **where)
            sound = Sounds(extractor, module)
            model = replace(model, sound=sound)
            examples.append(sound.silence)
    # A text generator that can also see needs placeholders in the prompt, which a blank one lacks.
    if len(examples) > 1 and not module.can_generate():
        return replace(model, example=lambda: Feed(kwargs=examples[0]().kwargs | examples[1]().kwargs))
    return replace(model, example=examples[0]) if examples else model
