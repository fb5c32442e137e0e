"""Whether a tensor is finite, and whether its infinities look meant."""

from collections.abc import Sequence

import torch

from layerscope.v1.diagnose_pb2 import Fault
from layerscope.wire.values import encode_stats
from layerscope_server.named import dense
from layerscope_server.probes.measure import measure

_BINS = 16

# These compute nothing, so an infinity that none of their tensors held was written in the model's source.
_WRITERS = frozenset(
    "masked_fill where full full_like new_full fill fill_diagonal setitem index_fill index_put scatter tensor "  # noqa: SIM905
    "new_tensor as_tensor scalar_tensor pad threshold Threshold ConstantPad1d ConstantPad2d ConstantPad3d".split()
)
_CASTS = frozenset({"to", "type", "type_as", "half", "bfloat16", "float"})
_ARITHMETIC = frozenset({"add", "sub", "mul"})
_ELEMENTWISE = _CASTS | _ARITHMETIC | {"div", "pow", "exp", "log", "log1p", "log2", "log10", "reciprocal", "rsqrt"}


def has_floats(tensor: torch.Tensor) -> bool:
    """Whether it has values that could be NaN, and that can be read: inside `vmap` they cannot."""
    inexact = tensor.is_floating_point() or tensor.is_complex()
    return inexact and not tensor.is_meta and not torch._C._functorch.is_functorch_wrapped_tensor(tensor)


def real(tensor: torch.Tensor) -> torch.Tensor:
    tensor = dense(tensor.coalesce().values() if tensor.is_sparse else tensor)
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor.float() if tensor.itemsize == 1 else tensor


def is_broken(tensor: torch.Tensor | None) -> bool:
    if tensor is None or not has_floats(tensor) or not (values := real(tensor)).numel():
        return False
    # A sum is the quickest scan, and is finite only if every value is. It may overflow by itself, though.
    return not values.sum().isfinite() and not values.isfinite().all()


def has_nan(tensor: torch.Tensor) -> bool:
    return bool(real(tensor).isnan().any())


def only_minus_inf(tensor: torch.Tensor) -> bool:
    return bool((real(tensor) < torch.inf).all())


def is_additive_mask(tensor: torch.Tensor) -> bool:
    values = real(tensor)
    return bool(((values == 0) | values.isneginf()).all())


def is_meant(operation: str, inputs: Sequence[torch.Tensor], output: torch.Tensor) -> bool:
    """Whether the infinities in `output` were written on purpose, or come from those of `inputs`, which were."""
    if operation in _WRITERS:
        return True
    floats = [real(each) for each in inputs if has_floats(each)]
    if operation not in _ELEMENTWISE or output.is_complex():
        return any(map(is_broken, floats))
    if operation in _ARITHMETIC and len(inputs) == 1 and bool(((inputs[0] == 0) | (inputs[0] == 1)).all()):
        return True  # As in `ones * -inf`, where the number cannot be seen.
    fresh = real(output).isinf()
    for each in floats[:1] if operation in _CASTS else floats:
        # The lowest float stands for -inf in many masks, and becomes it when it is cast or added to.
        fresh &= ~(each.isinf() | (each == torch.finfo(each.dtype).min)).to(fresh.device)
    return not fresh.any()


def measured(name: str, tensor: torch.Tensor) -> Fault.Measured:
    values = real(tensor) if tensor.is_complex() else dense(tensor)
    return Fault.Measured(name=name, stats=encode_stats(measure(name, values, _BINS)()))
