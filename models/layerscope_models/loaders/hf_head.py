"""What a transformers model says about itself: what it predicts, which ids it takes, and what else a call needs."""

import inspect
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from layerscope_models.loaded import Feed, LoadedModel, TokenLimits

_CLASSIFIERS = ("Image", "Sequence", "Audio", "Video")
# Their bare models make the decoder's input from the encoder's.
_DENOISERS = {"bart", "bigbird_pegasus", "led", "mbart", "mvp", "plbart"}


def with_head(model: LoadedModel) -> LoadedModel:
    module: Any = model.module
    settings = module.config
    if "input_ids" in keywords(module):
        # Some heads read the end token, and fail without one.
        end = getattr(settings, "eos_token_id", None)
        blank = [0] * 7 + [end if isinstance(end, int) and end < getattr(settings, "vocab_size", 0) else 0]
        model = replace(model, example=lambda: complete(module, {"input_ids": torch.tensor([blank])}))
    model = replace(model, limits=_limits(module))
    library_class = next(kind for kind in type(module).__mro__ if kind.__module__.startswith("transformers."))
    if library_class.__name__.endswith("PreTrainedModel"):  # Someone's own head
        return model
    if any(f"For{kind}Classification" in library_class.__name__ for kind in _CLASSIFIERS):
        if settings.problem_type == "regression":
            return replace(model, predicts="nothing")
        independent = settings.problem_type == "multi_label_classification" or settings.num_labels == 1
        labels = tuple(settings.id2label.get(index, str(index)) for index in range(settings.num_labels))
        return replace(model, predicts="classes", activation="sigmoid" if independent else "softmax", labels=labels)
    if module.can_generate():
        predicts: Any = "next_decoder_token" if settings.is_encoder_decoder else "next_token"
        return replace(model, predicts=predicts, activation="softmax")
    return replace(model, predicts="nothing")


def keywords(module: nn.Module) -> set[str]:
    return set(inspect.signature(module.forward).parameters)


def is_transformers(module: nn.Module) -> bool:
    return hasattr(module, "can_generate")


def complete(module: Any, inputs: dict[str, Any]) -> Feed:
    """Adds what one plain pass needs beside a tokenizer's or a processor's output."""
    takes = keywords(module)
    inputs = dict(inputs)
    if "decoder_input_ids" in takes and (start := _decoder_start(module)) is not None:
        inputs["decoder_input_ids"] = torch.full((len(next(iter(inputs.values()))), 1), start)
    if "use_cache" in takes:
        inputs["use_cache"] = False
    if list(inputs) == list(inspect.signature(module.forward).parameters)[:1]:
        return Feed(tuple(inputs.values()))
    return Feed(kwargs=inputs)


def first_position(module: Any) -> int:
    """RoBERTa and its kin number positions from after their padding id."""
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else int(padding) + 1


def _decoder_start(module: Any) -> int | None:
    settings = module.config
    if not module.can_generate() and (module.base_model is not module or settings.model_type in _DENOISERS):
        return None
    sources = (getattr(module, "generation_config", None), settings, settings.get_text_config(decoder=True))
    keys = ("decoder_start_token_id", "bos_token_id", "pad_token_id")
    found = (getattr(source, key, None) for key in keys for source in sources)
    return next((start for start in found if start is not None), None)


def _limits(module: Any) -> dict[str | int, TokenLimits]:
    text = module.config.get_text_config()
    positions = getattr(text, "max_position_embeddings", None) or getattr(text, "max_target_positions", 0)
    length = positions - first_position(module) if positions > 0 else None
    try:
        vocabulary = module.get_input_embeddings().num_embeddings
    except (AttributeError, NotImplementedError):
        vocabulary = getattr(text, "vocab_size", None)
    by_name = {
        "input_ids": TokenLimits(vocabulary, length),
        "decoder_input_ids": TokenLimits(getattr(text, "decoder_vocab_size", vocabulary), length),
        "token_type_ids": TokenLimits(getattr(text, "type_vocab_size", None)),
        "position_ids": TokenLimits(positions if positions > 0 else None),
    }
    limits: dict[str | int, TokenLimits] = {}
    for position, name in enumerate(inspect.signature(module.forward).parameters):
        if name in by_name:
            limits[name] = limits[position] = by_name[name]
    return limits
