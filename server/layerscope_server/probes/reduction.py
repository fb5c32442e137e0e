"""The reductions that run on a tensor's device, before anything moves."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F

from layerscope.errors import InvalidInput
from layerscope.options import Indices, Reduction
from layerscope.views.subject import Patches
from layerscope.views.text import count_text, shape_text
from layerscope_server.delivery.transfer import to_device, to_host
from layerscope_server.named import Named, dense, dtype_text

_SPACE = "DHWL"
_NEED_LAYOUT = frozenset({"samples", "channels", "tokens", "size", "pool"})
_POOLS: dict[int, Callable[..., torch.Tensor]] = {
    1: F.adaptive_avg_pool1d,
    2: F.adaptive_avg_pool2d,
    3: F.adaptive_avg_pool3d,
}


@dataclass
class Reduced:
    name: str
    tensor: torch.Tensor
    axes: str
    patches: Patches | None
    mask: torch.Tensor | None
    samples: Sequence[int] | None = None
    """Where entries were picked along an axis, their numbers in the whole tensor."""
    channels: Sequence[int] | None = None
    tokens: Sequence[int] | None = None
    verify: Callable[[], None] = lambda: None
    """Raises if a cast overflowed. It waits for the device, so it is not for a hook."""

    def refusal(self, option: str, lack: str) -> InvalidInput:
        return InvalidInput(
            f"{option} does not apply to {self.name} ({shape_text(self.tensor.shape)}, layout {self.axes or 'none'}): "
            f"{lack}; state its axes with layout=, or leave it out with {'!' + self.name!r}"
        )


def check_reduction(options: Reduction) -> None:
    layout = options.get("layout", "")
    if not re.fullmatch(r"[NCTDHWLBIX?]*", layout) or any(layout.count(letter) > 1 for letter in "NCTDHWL"):
        raise InvalidInput(f"layout={layout[:40]!r} is not valid; give each axis one of NCTDHWLBIX?, as in 'NHWC'")
    if options.get("size") == 0:
        raise InvalidInput("size=0 leaves nothing; use 1 or more")
    if "dtype" in options and not getattr(torch, options["dtype"]).is_floating_point:
        raise InvalidInput(f"dtype={options['dtype']!r} is not a float type; use float32, bfloat16 or float16")
    for name, value in options.items():
        if value == [] or (isinstance(value, slice) and value.step == 0):
            raise InvalidInput(f"{name}={value!r} picks nothing; name at least one position")


def reduce(named: Named, options: Reduction, *, need_layout: bool = False) -> Reduced:
    """The result may be a view of the source's tensor."""
    tensor, layout = dense(named.tensor), named.layout
    if "layout" in options:
        if len(options["layout"]) != tensor.dim():
            shape = shape_text(tensor.shape)
            raise InvalidInput(f"layout={options['layout']!r} does not fit {named.name} ({shape}); select fewer layers")
        layout = layout._replace(axes=options["layout"], shared=False)
    elif named.settle and (need_layout or not _NEED_LAYOUT.isdisjoint(options)):
        layout = named.settle()
    mask, axes = named.mask, layout.axes
    if mask is not None and ("T" not in axes or tensor.shape[axes.index("T")] != mask.shape[1]):
        mask = None
    reduced = Reduced(named.name, tensor, axes, layout.patches if "T" in axes else None, mask)
    if not options:
        return reduced
    if mask is not None and "N" not in axes and "pool" in options and (layout.shared or "?" not in axes):
        _repeat_for_each_sample(reduced, len(mask))
    if "samples" in options and ("N" in reduced.axes or not layout.shared):
        reduced.samples = pick(reduced, "samples", "N", options["samples"])
    if "channels" in options:
        reduced.channels = pick(reduced, "channels", "C", options["channels"])
    if "tokens" in options:
        reduced.tokens = pick(reduced, "tokens", "T", options["tokens"])
    if "size" in options:
        _shrink(reduced, options["size"])
    if "pool" in options:
        _pool(reduced, options["pool"])
    if "dtype" in options:
        _cast(reduced, getattr(torch, options["dtype"]))
    return reduced


def _repeat_for_each_sample(reduced: Reduced, count: int) -> None:
    """A table of positions is the same for every prompt, but their padding is not."""
    tensor, axes = reduced.tensor, reduced.axes
    if axes[0] == "X" and tensor.shape[0] == 1:
        tensor, axes = tensor[0], axes[1:]
    reduced.tensor, reduced.axes = tensor.expand(count, *tensor.shape), "N" + axes


def _take(tensor: torch.Tensor, axis: int, positions: Sequence[int]) -> torch.Tensor:
    if isinstance(positions, range) and positions.step > 0:
        return tensor[(slice(None),) * axis + (slice(positions.start, positions.stop, positions.step),)]
    return tensor.index_select(axis, to_device(list(positions), tensor.device))


def pick(reduced: Reduced, option: str, letter: str, indices: Indices) -> Sequence[int] | None:
    """Keeps some entries of an axis. A tensor that is known to have no such axis stays whole."""
    if letter not in reduced.axes:
        if "?" in reduced.axes or (letter == "N" and "B" in reduced.axes):
            raise reduced.refusal(f"{option}=", f"it is not known which axis holds the {option}")
        return None
    bounds = (indices.start or 0, indices.stop or 0) if isinstance(indices, slice) else indices
    if letter == "T" and reduced.mask is not None and min(bounds) < 0 and not reduced.mask[:, -1:].all():
        raise InvalidInput(
            f"tokens={indices} counts from the end, where the shorter prompts of this batch have padding; "
            "use pool='last_token' to read it, or send prompts of one length"
        )
    axis = reduced.axes.index(letter)
    every = range(length := reduced.tensor.shape[axis])
    positions: Sequence[int]
    if isinstance(indices, slice):
        positions = every[indices]
    else:
        positions = [every[index] for index in indices if -length <= index < length]
    if (length and not positions) or (not isinstance(indices, slice) and len(positions) < len(indices)):
        shown = indices if isinstance(indices, slice) else [i for i in indices if not -length <= i < length][:5]
        raise InvalidInput(
            f"{option}={shown} is out of range: {reduced.name} has {count_text(length, option[:-1])}; pick within that"
        )
    reduced.tensor = _take(reduced.tensor, axis, positions)
    if reduced.mask is not None and letter in "NT":
        reduced.mask = _take(reduced.mask, "NT".index(letter), positions)
    if letter == "T":
        reduced.patches = None
    return positions


def _floats(tensor: torch.Tensor) -> torch.Tensor:
    """Averages are taken in at least float32."""
    return tensor if tensor.dtype == torch.float64 or tensor.is_complex() else tensor.float()


def _like(result: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
    return result.to(original.dtype) if original.is_floating_point() else result


def _shrink(reduced: Reduced, size: int) -> None:
    if "?" in reduced.axes:
        raise reduced.refusal("size=", "it is not known which axes are space")
    tensor = reduced.tensor
    space = [axis for axis, letter in enumerate(reduced.axes) if letter in _SPACE]
    sides = [min(tensor.shape[axis], size) for axis in space]
    if sides == [tensor.shape[axis] for axis in space] or not tensor.numel():
        return
    if len(space) not in _POOLS or tensor.is_complex():
        raise reduced.refusal("size=", "it needs real values with one to three space axes")
    last = list(range(-len(space), 0))
    moved = tensor.movedim(space, last)
    pooled = _POOLS[len(space)](_floats(moved).reshape(-1, 1, *moved.shape[-len(space) :]), sides)
    reduced.tensor = _like(pooled.reshape(*moved.shape[: -len(space)], *sides).movedim(last, space), tensor)


def _pool(reduced: Reduced, how: str) -> None:
    tensor, axes = reduced.tensor, reduced.axes
    if "?" in axes:
        raise reduced.refusal(f"pool={how!r}", "it is not known which axes are space or tokens")
    over = [axis for axis, letter in enumerate(axes) if letter in _SPACE + "T"]
    if not over:
        return
    if any(tensor.shape[axis] == 0 for axis in over) or (tensor.is_complex() and how == "max"):
        raise reduced.refusal(f"pool={how!r}", "it has no values that can be pooled so")
    real = real_tokens(reduced)
    if how in ("cls", "last_token"):
        if [axes[axis] for axis in over] != ["T"]:
            raise reduced.refusal(f"pool={how!r}", "it has no token axis")
        if how == "cls" and reduced.patches and not reduced.patches.prefix:
            raise reduced.refusal("pool='cls'", "its tokens are all patches, so use pool='mean'")
        pooled = _end_token(tensor, over[0], real, last=how == "last_token")
    elif how == "max":
        if real is not None:
            # Padding takes the value of a real token, which works for every dtype and cannot raise the maximum.
            at = axes.index("T")
            tensor = torch.where(real, tensor, _end_token(tensor, at, real, last=False).unsqueeze(at))
        pooled = tensor.amax(over)
    elif real is None:
        pooled = _like(_floats(tensor).mean(over), tensor)
    else:
        pooled = _like(_floats(tensor).where(real, 0).sum(over) / real.expand(tensor.shape).sum(over), tensor)
    reduced.tensor, reduced.mask, reduced.patches = pooled, None, None
    reduced.axes = "".join(letter for axis, letter in enumerate(axes) if axis not in over)


def real_tokens(reduced: Reduced) -> torch.Tensor | None:
    """The padding mask, shaped to broadcast over the tensor."""
    mask, axes = reduced.mask, reduced.axes
    if mask is None:
        return None
    if "N" not in axes or reduced.tensor.shape[axes.index("N")] != len(mask):
        raise reduced.refusal("pool=", "its samples do not line up with the padding mask")
    ordered = mask if axes.index("N") < axes.index("T") else mask.T
    shape = [length if letter in "NT" else 1 for length, letter in zip(reduced.tensor.shape, axes, strict=True)]
    return ordered.to(reduced.tensor.device).reshape(shape)


def _end_token(tensor: torch.Tensor, axis: int, real: torch.Tensor | None, *, last: bool) -> torch.Tensor:
    if real is None:
        return tensor.select(axis, -1 if last else 0)
    # argmax gives the first of equal values: the first real token, or the one at which the count of them is full.
    position = (real.cumsum(axis) if last else real.byte()).argmax(axis, keepdim=True)
    return tensor.take_along_dim(position, axis).squeeze(axis)


def _cast(reduced: Reduced, dtype: torch.dtype) -> None:
    tensor = reduced.tensor
    if not tensor.is_floating_point() or tensor.dtype == dtype:
        return
    reduced.tensor = tensor.to(dtype)
    limit = torch.finfo(dtype).max
    if not tensor.numel() or limit >= torch.finfo(tensor.dtype).max:
        return
    wide = tensor if tensor.itemsize > 1 else tensor.float()
    # A type with no infinity cannot keep one, so there an infinity is an overflow too.
    infinity = None if "fn" in str(dtype) else 0.0
    extremes = to_host(torch.stack(wide.nan_to_num(0.0, infinity, infinity).aminmax()))
    name = reduced.name

    def verify() -> None:
        if (largest := extremes().double().abs().max().item()) > limit:
            wider = "bfloat16" if largest <= torch.finfo(torch.bfloat16).max else dtype_text(tensor_dtype)
            raise InvalidInput(f"{name} reaches {largest:.3g}, too large for {dtype_text(dtype)}; use dtype={wider!r}")

    tensor_dtype = tensor.dtype
    reduced.verify = verify
