"""Attention weights as an operation of their own, `path:attention`, whether or not the model ever forms them."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import nn

from layerscope_server.capture.hooks import Call, Trace
from layerscope_server.capture.tree import Site
from layerscope_server.naming.nested import tensors_in

ATTENTION = "attention"
_PRODUCTS = frozenset({"matmul", "bmm", "baddbmm", "einsum"})


def _fused_weights(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """Takes the arguments of `scaled_dot_product_attention`. Like its kernels, it works in at least float32."""
    wide = torch.promote_types(query.dtype, torch.float32)
    if enable_gqa:
        key = key.repeat_interleave(query.shape[-3] // key.shape[-3], -3)
    scores = query.to(wide) @ key.to(wide).mT
    scores *= query.shape[-1] ** -0.5 if scale is None else scale
    if is_causal:
        scores.masked_fill_(scores.new_ones(scores.shape[-2:], dtype=torch.bool).triu(1), -torch.inf)
    if attn_mask is not None:
        scores = scores.where(attn_mask, -torch.inf) if attn_mask.dtype == torch.bool else scores + attn_mask
    # The kernels give zeros, not NaN, for a query that may see nothing.
    return scores.softmax(-1).masked_fill_(scores.amax(-1, keepdim=True).isneginf(), 0).to(query.dtype)


def _with_heads(weights: torch.Tensor, call: Call) -> torch.Tensor:
    """Batch × heads × queries × keys. With three axes, the module's input says how the first divides."""
    if weights.dim() != 3:
        return weights[None, None] if weights.dim() == 2 else weights.flatten(0, -4)
    given = next((tensor.shape for _, tensor in call.inputs if tensor.dim() > 2), (len(weights), 0))
    sequence_first = given[0] == weights.shape[1] != given[1]
    batch = given[sequence_first]
    return torch.unflatten(weights, 0, (batch if batch and len(weights) % batch == 0 else len(weights), -1))


class AttentionWatch:
    """Is shown each function that a pass calls, and reports the weights of those that attend inside `sites`."""

    def __init__(self, trace: Trace, sites: Collection[Site]) -> None:
        self._trace, self._sites = trace, sites
        self._product: tuple[Call, int, int] | None = None

    def saw(self, name: str, func: Callable[..., Any], args: Any, kwargs: dict[str, Any], result: Any) -> None:
        stack = self._trace.stack
        call = stack[-2] if len(stack) > 1 and isinstance(stack[-1].site.module, nn.Softmax) else stack[-1]
        if call.site not in self._sites:
            return
        with torch.no_grad():
            if name == "scaled_dot_product_attention":
                self._report(call, _with_heads(_fused_weights(*args, **kwargs), call))
            elif name == "multi_head_attention_forward":
                weights = func(*args, **kwargs | {"need_weights": True, "average_attn_weights": False})[1]
                self._report(call, weights if weights.dim() == 4 else weights[None])
            elif name in _PRODUCTS and result.dim() > 2 and all(each.dim() > 2 for _, each in tensors_in(args)[-2:]):
                self._product = call, result.numel(), result.shape[-1]
            elif name == "softmax" and result.dim() > 2 and self._product == (call, result.numel(), result.shape[-1]):
                # Eager attention is a softmax along the rows of a product of two batches of matrices.
                axis = kwargs.get("dim", args[1] if len(args) > 1 else None)
                if axis in (-1, result.dim() - 1):
                    self._report(call, _with_heads(result.detach(), call))

    def _report(self, call: Call, weights: torch.Tensor) -> None:
        site = call.site.operation(ATTENTION)
        self._trace.enter(site, (), {})
        self._trace.leave(site, weights)
