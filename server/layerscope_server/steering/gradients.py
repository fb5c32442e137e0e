"""Gradients at a pass's tensors and of its parameters. They come from `autograd.grad`, so `.grad` is never touched."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from layerscope.errors import ModelError
from layerscope_server.capture.hooks import Call
from layerscope_server.named import Named, Probe
from layerscope_server.naming.selectors import GRAD
from layerscope_server.steering.aliases import Aliases


@dataclass
class _Tap:
    named: Named
    """With a tensor of zeros that holds no memory, which is also the answer where no gradient arrives."""
    edges: list[GradientEdge]
    """The first of these that gets a gradient has it."""
    probes: list[Probe]


def _blank(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_zeros(()).expand(tensor.shape)


class Gradients:
    """An edge of the graph stands for a tensor as it was when it was tapped, whatever is done to it in place later."""

    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._taps: dict[str, _Tap] = {}

    def tap(self, probe: Probe, named: Named, call: Call) -> torch.Tensor:
        """Returns the tensor that the pass must go on with."""
        given = tensor = named.tensor
        if named.name in self._taps:
            self._taps[named.name].probes.append(probe)
            return tensor
        if tensor.is_inference() or torch.is_inference_mode_enabled():
            raise ModelError(f"{named.name} is made under inference_mode, which keeps no gradients; remove that mode")
        in_place = self._aliases.was_written(call, given)
        handed_on = not call.outputs or (not in_place and any(given is each for _, each in call.inputs))
        # A copy has an edge of its own. A view needs one, because an in-place operation rewrites its history. So does
        # an input, or an output that is one, so that its gradient is what comes back through this call alone.
        if handed_on or tensor._is_view() or not tensor.requires_grad:
            with torch.enable_grad():
                tensor = (tensor if tensor.requires_grad else tensor.detach().requires_grad_()).clone()
        # The caller of an in-place module may go on with its own tensor.
        edges = [get_gradient_edge(given)] if in_place and given.requires_grad and tensor is not given else []
        tapped = replace(named, name=named.name + GRAD, tensor=_blank(tensor), labels=None, is_input=False)
        self._taps[named.name] = _Tap(tapped, [get_gradient_edge(tensor), *edges], [probe])
        return tensor

    def tap_parameter(self, probe: Probe, named: Named) -> None:
        if named.name not in self._taps:
            tapped = replace(named, name=named.name + GRAD, tensor=_blank(named.tensor.detach()))
            self._taps[named.name] = _Tap(tapped, [get_gradient_edge(named.tensor)], [])
        self._taps[named.name].probes.append(probe)

    def backward(self, target: torch.Tensor) -> None:
        edges = [edge for tap in self._taps.values() for edge in tap.edges]
        if not edges:
            return
        if not target.requires_grad:
            raise ModelError(
                "the target has no gradient, because the model detaches it; choose an earlier layer's channel"
            )
        try:
            found = iter(torch.autograd.grad(target.sum(), edges, allow_unused=True))
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            raise ModelError(f"the model cannot be differentiated: {' '.join(str(error).split())[:300]}") from None
        for tap in self._taps.values():
            gradients = [each for each in [next(found) for _ in tap.edges] if each is not None]
            tap.edges, tap.named.tensor = [], gradients[0] if gradients else tap.named.tensor

    def results(self) -> Iterator[tuple[Named, Sequence[Probe]]]:
        """In the order of the forward pass, and then the parameters. Each is let go of as it is given."""
        for name in list(self._taps):
            tap = self._taps.pop(name)
            yield tap.named, tap.probes


class TrainableRecurrence:
    """cuDNN keeps what an RNN's backward pass needs only in training mode. Without dropout the values are the same."""

    def __init__(self) -> None:
        self._dropout = 0.0

    def enter(self, call: Call) -> None:
        if isinstance(module := call.site.module, nn.RNNBase) and call.inputs[0][1].is_cuda:
            self._dropout, module.dropout, module.training = module.dropout, 0.0, True

    def leave(self, call: Call) -> None:
        if isinstance(module := call.site.module, nn.RNNBase) and module.training:
            module.dropout, module.training = self._dropout, False
