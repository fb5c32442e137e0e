"""Gives a freshly built module its weights, and says where they came from."""

from collections.abc import Callable, Sequence

from torch import nn

from layerscope_models.checkpoints import load_weights, open_checkpoint
from layerscope_models.config import ModelConfig
from layerscope_models.errors import Missing, cause

UNTRAINED = "untrained"


def cast(module: nn.Module, config: ModelConfig) -> nn.Module:
    # Unlike `to(dtype)`, these leave complex tensors alone.
    casts = {"float16": module.half, "bfloat16": module.bfloat16, "float32": module.float, "float64": module.double}
    return casts[config.dtype]() if config.dtype else module


def fill(module: nn.Module, config: ModelConfig) -> str:
    """Loads the config's weights file, if it names one."""
    return load_weights(module, config.weights_file) if config.weights_file else UNTRAINED


def build_to_fit(
    build: Callable[..., nn.Module], config: ModelConfig, classes: int | None = None
) -> tuple[nn.Module, int]:
    """Builds a library's network with as many classes as the checkpoint has, and gives that number.

    `classes` is the number that `build` gives by default, where the module has no `num_classes` to say so.
    """
    module = build(**config.args)
    count: int = config.args.get("num_classes", getattr(module, "num_classes", 0) if classes is None else classes)
    heads = [key for key, value in module.named_parameters() if value.ndim > 1 and len(value) == count]
    if config.weights_file and heads and "num_classes" not in config.args:
        with open_checkpoint(config.weights_file) as checkpoint:
            keys = checkpoint.keys()
            saved = {checkpoint.tensor(key).shape[:1] for key in keys if f".{key}".endswith(f".{heads[-1]}")}
        if len(saved) == 1 and (shape := saved.pop()) and shape[0] != count:
            return build(**config.args, num_classes=shape[0]), shape[0]
    return module, count


def holds(config: ModelConfig, child: str) -> bool:
    """Whether the config's checkpoint has weights for a child of this name."""
    if config.weights_file is None:
        return False
    with open_checkpoint(config.weights_file) as checkpoint:
        keys = checkpoint.keys()
    return any(child in key.split(".") for key in keys)


def partly_untrained(source: str, random: Sequence[str]) -> str:
    more = f" and {len(random) - 3} more" if len(random) > 3 else ""
    return f"partly untrained: {source}, with random {', '.join(random[:3])}{more}"


def unfetched(spec: str, error: BaseException) -> Missing:
    return Missing(
        f"cannot fetch the pretrained weights of {spec} ({cause(error)}): "
        "give a checkpoint with --weights FILE, or use random weights with --weights none"
    )
