"""Edits: changes to a tensor that the rest of one pass sees."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from layerscope.errors import InvalidInput, NotFound
from layerscope.options import Reduction
from layerscope.views.text import shape_text
from layerscope_server.capture.hooks import Call
from layerscope_server.delivery.transfer import to_device
from layerscope_server.named import Named
from layerscope_server.probes.reduction import Reduced, reduce

_AXES = {"samples": "N", "channels": "C", "tokens": "T"}
Picks = list[tuple[int, torch.Tensor]]


def locate(named: Named, where: Reduction, *, need_layout: bool = False) -> tuple[Reduced, Picks]:
    """The part of a tensor that `where` names, and its positions along each axis."""
    part, picks = reduce(named, where, need_layout=need_layout), []
    for option, letter in _AXES.items():
        if option in where:
            if (positions := getattr(part, option)) is None:
                raise part.refusal(f"{option}=", f"it has no axis of {option}")
            picks.append((part.axes.index(letter), to_device(list(positions), named.tensor.device)))
    return part, picks


def take(tensor: torch.Tensor, picks: Picks) -> torch.Tensor:
    for axis, positions in picks:
        tensor = tensor.index_select(axis, positions)
    return tensor


def _changed(tensor: torch.Tensor, picks: Picks, change: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
    """A copy, since other layers may hold the same tensor. It keeps the memory format, and so the same kernels run."""
    if not picks:
        return torch.empty_like(tensor).copy_(change(tensor))
    axis, positions = picks[0]
    return tensor.clone().index_copy_(axis, positions, _changed(take(tensor, picks[:1]), picks[1:], change))


def _require_room(named: Named, dtype: torch.dtype) -> None:
    """Refuses numbers of a kind that the tensor cannot hold."""
    if dtype.is_complex and not named.tensor.is_complex():
        raise InvalidInput(f"{named.name} holds real numbers, and this edit's are complex; give real ones")
    if dtype.is_floating_point and not (named.tensor.is_floating_point() or named.tensor.is_complex()):
        raise InvalidInput(f"{named.name} holds whole numbers, which this edit would round; edit a later layer")


@dataclass
class Edit:
    layers: Sequence[str]
    where: Reduction
    kind: str
    """A field of `Edit.change` in the contract."""
    values: torch.Tensor | None = None
    factor: float = 1
    donated: Mapping[str, Reduced] = field(default_factory=dict)
    """For `patch_from`: the part of each tensor that the other input gave, with all its samples."""

    def apply(self, named: Named, call: Call) -> torch.Tensor:
        tensor, call.edited = named.tensor, True
        if torch.is_grad_enabled() and torch._C._autograd._top_saved_tensors_default_hooks(True):
            raise InvalidInput(
                f"{named.name} is inside a checkpointed block, which the backward pass would run again without the "
                "edit; turn gradient checkpointing off, or edit the block's own output"
            )
        part, picks = locate(named, self.where, need_layout=self.values is not None and self.values.dim() == 1)
        if self.kind == "zero":
            return _changed(tensor, picks, torch.zeros_like)
        if self.kind == "scale":
            _require_room(named, torch.float32)
            return _changed(tensor, picks, lambda old: old * self.factor)
        values = self._donation(part) if self.values is None else self.values.to(tensor.device, non_blocking=True)
        _require_room(named, values.dtype)
        if self.kind == "patch" and values.shape == tensor.shape and values.shape != part.tensor.shape:
            values = take(values, picks)
        elif values.dim() == 1 and "C" in part.axes and self.kind != "patch_from":
            values = values.view([-1 if letter == "C" else 1 for letter in part.axes])
        shape = part.tensor.shape
        # Another input's values stand for all samples, but its one token does not stand for all tokens.
        spreads = [self.kind != "patch_from" or letter == "N" for letter in part.axes]
        sizes = zip(values.shape[::-1], shape[::-1], spreads[::-1], strict=False)
        if values.dim() > len(shape) or not all(n == m or (n == 1 and spread) for n, m, spread in sizes):
            raise InvalidInput(
                f"values of {shape_text(values.shape)} do not fit the edited part of {named.name}, "
                f"{shape_text(shape)} ({part.axes}); give that shape, or pick tokens= that both have"
            )
        values = values.to(tensor.dtype)
        return _changed(tensor, picks, lambda old: old + values if self.kind == "add" else values.expand_as(old))

    def _donation(self, part: Reduced) -> torch.Tensor:
        if part.name not in self.donated:
            raise NotFound(f"the other input gave no {part.name}; patch a layer that both inputs reach")
        donor = self.donated[part.name]
        if "N" not in donor.axes or part.samples is None or (count := donor.tensor.shape[donor.axes.index("N")]) == 1:
            values = donor.tensor
        elif max(part.samples) < count:
            values = take(donor.tensor, [(donor.axes.index("N"), to_device(list(part.samples), donor.tensor.device))])
        else:
            raise InvalidInput(f"the other input has {count} samples; give it one, or as many as the pass has")
        return values


class Donor:
    """The probe that keeps what another input gives, on the device."""

    default_layers: Sequence[str] = ()
    draws = False

    def __init__(self, edit: Edit) -> None:
        self.layers = edit.layers
        self._where: Reduction = edit.where.copy()
        self._where.pop("samples", None)
        self._kept: dict[str, Reduced] = {}
        edit.donated = self._kept

    def take(self, named: Named) -> None:
        part = self._kept[named.name] = reduce(named, self._where, need_layout=True)
        part.tensor = part.tensor.clone()

    def finish(self) -> None:
        pass
