"""Reads a model's output as class probabilities, where it is one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from weakref import ref

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from layerscope_models.errors import BadInput
from layerscope_models.loaded import Activation, LoadedModel


@dataclass(frozen=True)
class Classes:
    probabilities: torch.Tensor
    """float32, samples × classes, on the output's device."""
    activation: Activation


def classify(
    model: LoadedModel,
    output: Any,
    mask: torch.Tensor | None,
    rerun: Callable[[], Any] | None = None,
    *,
    samples: int | None = None,
    row_width: int | None = None,
) -> Classes | None:
    """None if the model is no classifier. `samples` is the batch size, where it is known.

    Logits between 0 and 1 look just like the output of a sigmoid. Only then is `rerun` called: it repeats the
    pass on this thread, and gives the output. Without it, a sigmoid is found only if it is the last module.
    """
    scores = class_scores(model, output, mask, samples, row_width)
    if scores is None:
        return None
    # A language model's table may be rounded up past its vocabulary.
    if model.labels is not None and len(model.labels) != scores.shape[1] and model.predicts != "next_token":
        raise BadInput(
            f"the model has {scores.shape[1]} outputs and {len(model.labels)} labels: give one label for each output"
        )
    activation = model.activation or _activation(model, scores, mask, rerun)
    scores = scores.detach().to(torch.promote_types(scores.dtype, torch.float32))
    match activation:
        case "softmax":
            scores = scores.softmax(1)
        case "sigmoid":
            scores = scores.sigmoid()
        case "exp":
            scores = scores.exp()
    return Classes(scores.float(), activation)


def class_scores(
    model: LoadedModel, output: Any, mask: torch.Tensor | None, samples: int | None, row_width: int | None = None
) -> torch.Tensor | None:
    """Samples × classes, as the model gives them. None if it is no classifier.

    `row_width` is the number of features that the last linear layer gave, if it gave one row.
    """
    scores = _scores(model, output, mask)
    if scores is None:
        return None
    # A model that squeezes its output gives one sample's classes in the shape of one logit a sample.
    alone = samples == 1 or (samples is None and len(scores) in (len(model.labels or ()), row_width))
    if scores.shape[1] == 1 and alone:
        scores = scores.T
    return scores if samples in (None, len(scores)) else None


def _scores(model: LoadedModel, output: Any, mask: torch.Tensor | None) -> torch.Tensor | None:
    """Samples × classes."""
    if model.predicts == "nothing":
        return None
    if model.predicts in ("next_token", "next_decoder_token"):
        logits = next((each for each in _candidates(output) if each.ndim == 3), None)
        if logits is None or not logits.shape[1]:
            return None
        if mask is None or model.predicts == "next_decoder_token":
            return logits[:, -1]
        # Counted from the end, since a model may put tokens of its own before the prompt.
        last = -1 - mask.flip(1).int().argmax(1).to(logits.device)
        return logits[torch.arange(len(logits), device=logits.device), last]
    # N × C × 1 × 1 is a pooled map, but N × T × 1 may as well be one number a token.
    pooled = 3 if model.predicts == "classes" else 4
    flat = [
        each for each in _candidates(output) if each.ndim <= 2 or (each.ndim >= pooled and set(each.shape[2:]) == {1})
    ]
    tables = [each.reshape(len(each) if each.ndim else 1, -1) for each in flat if each.numel()]
    if len(tables) > 1 and model.labels is not None:
        tables = [each for each in tables if each.shape[1] == len(model.labels)] or tables
    # Among several, such as features and logits, the first counts only on the operator's word.
    return tables[0] if len(tables) == 1 or (tables and model.predicts == "classes") else None


def _candidates(output: Any) -> list[torch.Tensor]:
    named = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", None)
    if named is not None:
        items = [named]
    elif isinstance(output, Mapping):
        items = [value for key, value in output.items() if key != "loss"]
    else:
        items = list(output) if isinstance(output, tuple | list) else [output]
    return [item for item in items if isinstance(item, torch.Tensor) and item.is_floating_point()]


def _activation(
    model: LoadedModel, scores: torch.Tensor, mask: torch.Tensor | None, rerun: Callable[[], Any] | None
) -> Activation:
    several = scores.shape[1] > 1
    values = scores.detach().float()
    values = values[~values.isnan().any(1)]
    if values.numel():
        tolerance = max(2 * torch.finfo(scores.dtype).eps, 1e-5 + 1e-9 * scores.shape[1])
        if several and values.max() <= 0 and values.logsumexp(1).abs().max() <= tolerance * 4:
            return "exp"
        if values.min() >= 0 and values.max() <= 1:
            if several and (values.sum(1) - 1).abs().max() <= tolerance:
                return "none"
            if _ends_in_sigmoid(model, mask, rerun):
                return "none"
    return "softmax" if several else "sigmoid"


def _ends_in_sigmoid(model: LoadedModel, mask: torch.Tensor | None, rerun: Callable[[], Any] | None) -> bool:
    if rerun is None:
        layers = [each for each in model.module.modules() if not isinstance(each, nn.Flatten | nn.Identity)]
        return bool(layers) and isinstance(layers[-1], nn.Sigmoid)
    with _Sigmoids() as sigmoids:
        output = rerun()
    scores = _scores(model, output, mask)
    return scores is not None and any(result() is scores.untyped_storage() for result in sigmoids.results)


class _Sigmoids(TorchFunctionMode):
    """Notes the memory of each sigmoid's result, which views of it share."""

    def __init__(self) -> None:
        super().__init__()
        self.results: list[ref[torch.UntypedStorage]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("sigmoid", "sigmoid_", "special_expit"):
            self.results.append(ref(result.untyped_storage()))
        return result
