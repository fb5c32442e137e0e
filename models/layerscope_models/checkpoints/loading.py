"""Puts a checkpoint's weights into a module: all of them, or it is an error."""

import re
from collections import Counter, OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from layerscope_models.checkpoints.checkpoint import Checkpoint, open_checkpoint
from layerscope_models.checkpoints.keys import comparable_keys, is_average, some
from layerscope_models.errors import BadInput

# Where a Lightning module keeps its network. What lies beside it, such as the class weights of a loss, is not ours.
_HOLDERS = ("model.", "net.", "network.")
# torchvision publishes its DenseNet weights with `norm.1` for `norm1`, and mends that outside the module.
_OLD_DENSE_LAYER = re.compile(r"(denselayer\d+\.(?:norm|conv))\.([12]\.)")


def load_weights(module: nn.Module, path: Path) -> str:
    """Returns a description of where the weights came from. After an error the module must not be used."""
    own = module.state_dict(keep_vars=True)
    own_keys = comparable_keys(own)
    with open_checkpoint(path) as checkpoint:
        contents = checkpoint.contents
        saved_keys = comparable_keys([*contents.readers, *contents.extra_state])
        prefix = _prefix(checkpoint, saved_keys, {name: own[key] for name, key in own_keys.items()})
        state: OrderedDict[str, Any] = OrderedDict()
        for key, saved in saved_keys.items():
            if key.startswith(prefix):
                name = _OLD_DENSE_LAYER.sub(r"\1\2", key.removeprefix(prefix))
                value = contents.readers[saved]() if saved in contents.readers else contents.extra_state[saved]
                state[own_keys.get(name, name)] = value
        remark = f"the keys that begin with {prefix!r}" if prefix else ""
        description = checkpoint.describe(remark)
    _fill_in(state, own)
    _load(module, state, own, description)
    return description


def _prefix(checkpoint: Checkpoint, saved: Mapping[str, str], own: Mapping[str, Any]) -> str:
    """The start of the saved keys under which most of the module's keys are found."""
    matches: Counter[str] = Counter({"": 0})
    for key in saved:
        starts = [0, *(dot.end() for dot in re.finditer(r"\.", key))]
        matches.update(key[:start] for start in starts if key[start:] in own)
    groups = checkpoint.contents.groups
    allowed = [
        prefix
        for prefix in matches
        if prefix in _HOLDERS or prefix in groups or all(key.startswith(prefix) for key in saved)
    ]
    most = max(matches[prefix] for prefix in allowed)
    best = [prefix for prefix in allowed if matches[prefix] == most]
    if "" in best:
        return ""
    best = [prefix for prefix in best if not is_average(prefix)] or best
    if len(best) > 1:  # A generator and a discriminator are often Sequentials with the same keys and other shapes.
        best = [prefix for prefix in best if _shapes_fit(checkpoint, prefix, saved, own)] or best
    if len(best) > 1:
        raise BadInput(
            f"{checkpoint.name} holds several networks with this model's keys: {some(best)}. "
            "Save the one that you want to a file of its own."
        )
    return best[0]


def _shapes_fit(checkpoint: Checkpoint, prefix: str, saved: Mapping[str, str], own: Mapping[str, Any]) -> bool:
    readers = checkpoint.contents.readers
    return not any(
        _shapes_differ(readers[key](), value)
        for name, value in own.items()
        if (key := saved.get(prefix + name, "")) in readers
    )


def _fill_in(state: dict[str, Any], own: Mapping[str, Any]) -> None:
    """Adds what a checkpoint may leave out: all but one name of a tied tensor, and BatchNorm's step counter."""
    by_tensor = {id(own[key]): value for key, value in state.items() if isinstance(own.get(key), torch.Tensor)}
    for key, value in own.items():
        if key not in state and id(value) in by_tensor:
            state[key] = by_tensor[id(value)]
        elif key not in state and key.rpartition(".")[2] == "num_batches_tracked":
            state[key] = value


def _load(module: nn.Module, state: OrderedDict[str, Any], own: Mapping[str, Any], description: str) -> None:
    def misfit(faults: str) -> BadInput:
        return BadInput(
            f"{description} does not fit {type(module).__name__}: {faults}. "
            "Build the model as it was trained, with the same arguments, or name the checkpoint that belongs to it."
        )

    missing = [key for key in own if key not in state]
    unexpected = [key for key in state if key not in own]
    misshapen = [key for key in own if key in state and _shapes_differ(state[key], own[key])]
    if not misshapen:
        # Modules rename the keys of their earlier versions while loading, unless told that these are current.
        if not missing:
            state._metadata = getattr(own, "_metadata", None)  # type: ignore[attr-defined]
        try:
            missing, unexpected = module.load_state_dict(state, strict=False)
        except Exception as error:  # A module's own loading hooks can raise anything.
            if not missing and not unexpected:
                raise misfit(" ".join(str(error).split())[:300].rstrip(".")) from error
    faults = [f"{what} {some(keys)}" for what, keys in (("it lacks", missing), ("it has extra", unexpected)) if keys]
    faults += [f"{key!r} is {list(state[key].shape)} in it but {list(own[key].shape)} here" for key in misshapen[:2]]
    if len(misshapen) > 2:
        faults.append(f"{len(misshapen) - 2} more differ in shape")
    if faults:
        raise misfit("; ".join(faults))


def _shapes_differ(saved: object, own: object) -> bool:
    """A lazy parameter has no shape yet, and buffers, such as an observer's ranges, may resize as they load."""
    if not isinstance(saved, torch.Tensor) or not isinstance(own, nn.Parameter) or nn.parameter.is_lazy(own):
        return False
    return saved.shape != own.shape
