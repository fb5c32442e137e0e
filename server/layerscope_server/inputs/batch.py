"""A model's arguments, with what is known about them."""

from dataclasses import dataclass, replace

import torch

from layerscope.errors import InvalidInput, LimitExceeded
from layerscope.v1 import part_pb2, result_pb2
from layerscope_models.loaded import Feed
from layerscope_server.capture.resident import Resident
from layerscope_server.naming.nested import Found, map_tensors, tensors_in_call


@dataclass(frozen=True)
class Batch:
    """A model's arguments, and what is known about them."""

    feed: Feed
    size: int | None = None
    """Known where the server did the preprocessing."""
    kinds: frozenset[str] = frozenset()
    """Which of "images", "prompts" and "sounds" it was made from."""

    def tensors(self) -> Found:
        return tensors_in_call(self.feed.args, self.feed.kwargs)

    def copy(self) -> "Batch":
        """For a pass that is not the last, since a model may change its input in place."""
        args, kwargs = map_tensors((self.feed.args, self.feed.kwargs), torch.clone)
        return replace(self, feed=replace(self.feed, args=args, kwargs=kwargs))

    def differentiable(self) -> "Batch":
        """With floats that are part of a graph, so that all that follows from them is, even in a frozen model."""
        with torch.enable_grad():
            args, kwargs = map_tensors(
                (self.feed.args, self.feed.kwargs),
                lambda tensor: tensor.detach().requires_grad_().clone() if tensor.is_floating_point() else tensor,
            )
        return replace(self, feed=replace(self.feed, args=args, kwargs=kwargs))

    @property
    def mask(self) -> torch.Tensor | None:
        """Samples × tokens, False at padding: from the tokenizer, or from the caller's own arguments."""
        if self.feed.mask is not None:
            return self.feed.mask
        given = self.feed.kwargs.get("attention_mask")
        if isinstance(given, torch.Tensor) and given.dim() == 2:
            return given != 0
        given = self.feed.kwargs.get("src_key_padding_mask")
        return given == 0 if isinstance(given, torch.Tensor) and given.dim() == 2 else None

    @property
    def token_count(self) -> int | None:
        known = self.mask if self.mask is not None else self.feed.kwargs.get("input_ids")
        return known.shape[-1] if isinstance(known, torch.Tensor) and known.dim() else None

    def input_axes(self) -> dict[int, str]:
        """The layouts of the tensors that a recipe made, by their `id`."""
        by_rank = {4: "NCHW", 3: "CHW"} if "images" in self.kinds else {}
        by_rank |= {2: "NL"} if "sounds" in self.kinds else {}
        floats = [tensor for _, tensor in self.tensors() if tensor.is_floating_point()]
        return {id(tensor): by_rank[tensor.dim()] for tensor in floats[:1] if tensor.dim() in by_rank}


def prompt_parts(batch: Batch) -> list[part_pb2.Part]:
    if batch.feed.tokens is None or batch.feed.mask is None:
        return []
    prompts = zip(batch.feed.tokens, batch.feed.mask.tolist(), strict=True)
    return [part_pb2.Part(prompt=result_pb2.Prompt(tokens=tokens, mask=mask)) for tokens, mask in prompts]


def place(resident: Resident, batch: Batch) -> Batch:
    """Moves a batch to the model's device, and casts its floats to the model's dtype."""
    device, dtype = resident.placement

    def move(tensor: torch.Tensor) -> torch.Tensor:
        if dtype is None or not tensor.is_floating_point() or tensor.dtype == dtype:
            return tensor.to(device)
        cast = tensor.to(dtype)
        if cast.isinf().any() and (cast.isinf() & tensor.double().isfinite()).any():
            raise InvalidInput(f"the input has values too large for the model's {dtype}; scale it down")
        return cast.to(device)

    try:
        args, kwargs, mask = map_tensors((batch.feed.args, batch.feed.kwargs, batch.feed.mask), move)
    except torch.OutOfMemoryError:
        raise LimitExceeded(f"the input does not fit on {device}; send a smaller batch") from None
    return replace(batch, feed=Feed(args, kwargs, batch.feed.tokens, mask))
