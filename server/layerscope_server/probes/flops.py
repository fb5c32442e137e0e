"""Counts floating-point operations with torch's own formulas."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten


def _recurrent(*args: Any, **_: Any) -> int:
    """One layer and direction of an LSTM, as oneDNN runs it: each step multiplies by both weight matrices."""
    sequence, input_weight, hidden_weight = args[:3]
    return int(2 * sequence.shape[:-1].numel() * (input_weight.numel() + hidden_weight.numel()))


def _cudnn_recurrent(*args: Any, **_: Any) -> int:
    sequence, weights = args[:2]
    return int(2 * sequence.shape[:-1].numel() * sum(weight.numel() for weight in weights if weight.dim() == 2))


def _fused_attention(*args: Any, **_: Any) -> int:
    """`nn.MultiheadAttention`'s fast path: four projections, the scores and the weighted sum."""
    query, key, _value, width = args[:4]
    return int(2 * query.shape[:-1].numel() * (4 * width * width + 2 * key.shape[-2] * width))


# Fused kernels that torch has no formula for would otherwise count as nothing.
_FORMULAS = {
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[aten._scaled_dot_product_flash_attention],
    aten.mkldnn_rnn_layer: _recurrent,
    aten._cudnn_rnn: _cudnn_recurrent,
    aten._native_multi_head_attention: _fused_attention,
    **flop_registry,
}


class FlopCounter(TorchDispatchMode):
    """For this thread alone. `FlopCounterMode` hooks every module of the process, in other passes too."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.flops = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing here is compiled, and importing dynamo takes seconds.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        output = func(*args, **(kwargs or {}))
        if formula := _FORMULAS.get(getattr(func, "_overloadpacket", None)):
            self.flops += formula(*args, **(kwargs or {}), out_val=output)
        return output
