"""Gives a freshly built module its weights, and says where they came from."""

from collections.abc import Sequence

from torch import nn

from layerscope_models.config import ModelConfig
from layerscope_models.errors import Missing, cause

UNTRAINED = "untrained"


def cast(module: nn.Module, config: ModelConfig) -> nn.Module:
    # Unlike `to(dtype)`, these leave complex tensors alone.
    casts = {"float16": module.half, "bfloat16": module.bfloat16, "float32": module.float, "float64": module.double}
    return casts[config.dtype]() if config.dtype else module


def fill(module: nn.Module, config: ModelConfig) -> str:
    """Loads the config's weights file, if it names one."""
    if config.weights_file is None:
        return UNTRAINED
    from layerscope_models.checkpoints import load_weights

    return load_weights(module, config.weights_file)


def partly_untrained(source: str, random: Sequence[str]) -> str:
    more = f" and {len(random) - 3} more" if len(random) > 3 else ""
    return f"partly untrained: {source}, with random {', '.join(random[:3])}{more}"


def unfetched(spec: str, error: BaseException) -> Missing:
    return Missing(
        f"cannot fetch the pretrained weights of {spec} ({cause(error)}): "
        "give a checkpoint with --weights FILE, or use random weights with --weights none"
    )
