"""Runs a pass for the values of a few tensors, and the target's gradients there."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from layerscope_server.capture.resident import Resident
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.inputs.batch import Batch
from layerscope_server.named import Named, dense
from layerscope_server.naming.selectors import GRAD
from layerscope_server.sources.forward import ForwardSource
from layerscope_server.steering.plan import Plan


def only(name: str) -> str:
    """The selector of a tensor's name. A name without a call's number would select every call."""
    return re.sub(r"^([^#@/]*)(?=[@/]|$)", r"\1#0", name)


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


@dataclass
class _Visitor:
    layers: Sequence[str]
    visit: Callable[[Named], None]
    draws: bool = False
    default_layers: Sequence[str] = ()

    def take(self, named: Named) -> None:
        self.visit(named)

    def finish(self) -> None:
        pass


@dataclass(frozen=True)
class Slopes:
    """What one pass gave. Values and gradients are under the same names."""

    output: Any
    scores: torch.Tensor
    classes: torch.Tensor | None
    values: dict[str, Named]
    gradients: dict[str, torch.Tensor]


@dataclass(frozen=True)
class Question:
    resident: Resident
    batch: Batch
    outbox: Outbox
    plan: Plan = field(default_factory=Plan)

    def visit(self, layers: Sequence[str], visit: Callable[[Named], None]) -> None:
        """A pass with no edits and no gradients."""
        ForwardSource(self.resident, [_Visitor(layers, visit)], self.outbox).run(self.batch.copy())

    def slopes(self, layers: Sequence[str], *, values: bool = True) -> Slopes:
        kept: dict[str, Named] = {}
        gradients: dict[str, torch.Tensor] = {}

        def keep(named: Named) -> None:
            if named.name.endswith(GRAD):
                gradients[named.name.removesuffix(GRAD)] = widened(named.tensor)
            elif named.tensor.is_floating_point():
                layout = named.settle() if named.settle else named.layout
                tensor = widened(dense(named.tensor)).clone()
                kept[named.name] = replace(named, tensor=tensor, layout=layout, settle=None)

        items = [*(layers if values else ()), *(item + GRAD for item in layers)]
        source = ForwardSource(self.resident, [_Visitor(items, keep, draws=values)], self.outbox, self.plan)
        output = source.run(self.batch)
        assert source.target and source.target_values is not None
        return Slopes(output, widened(source.target_values), source.target.classes, kept, gradients)
