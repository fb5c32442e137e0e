"""Grad-CAM (Selvaraju et al.), and the choice of its layer."""

from dataclasses import replace
from typing import NamedTuple

import torch

from layerscope.errors import InvalidInput, NotFound
from layerscope.views.text import shape_text
from layerscope_server.explain.slopes import Question, Slopes, only
from layerscope_server.layout.axes import Layout
from layerscope_server.named import Named
from layerscope_server.steering.plan import Plan

_AT_ONCE = 32  # Candidates whose gradients one pass takes.
_CHOICE = "gradcam layer"


class _Candidate(NamedTuple):
    name: str
    is_norm: bool
    has_tokens: bool
    memory: int
    """The same for consecutive candidates that are one tensor, handed on."""


def _folded(named: Named, tensor: torch.Tensor) -> torch.Tensor | None:
    """`tensor`, laid out as `named`, as samples × channels × places. None if it has no places to tell apart."""
    axes, patches = named.layout.axes, named.layout.patches
    places = "".join(letter for letter in axes if letter not in "NC")
    if "N" not in axes or "C" not in axes or places not in ("T", "L", "HW", "DHW"):
        return None
    tensor = tensor.movedim((axes.index("N"), axes.index("C")), (0, 1))
    if places == "T" and patches:
        tensor = tensor[..., patches.prefix :].unflatten(2, (patches.rows, patches.columns))
    return tensor if tensor.shape[2:].numel() > 1 else None


def _real(named: Named, folded: torch.Tensor) -> torch.Tensor:
    """Samples × 1 × places, False at padding."""
    shape = (len(folded), 1, *folded.shape[2:])
    if named.mask is not None and "T" in named.layout.axes and named.mask[:, None].shape == shape:
        return named.mask[:, None]
    return folded.new_ones(shape, dtype=torch.bool)


def _is_live(named: Named, gradient: torch.Tensor) -> bool:
    """Whether the target depends on the places. In text, the one token that the head reads does not count."""
    folded = _folded(named, gradient)
    if folded is None:
        return False
    reached = (folded != 0).any(1).flatten(1).sum(1)
    return bool((reached > ("T" in named.layout.axes and not named.layout.patches)).any())


def _candidates(question: Question) -> list[_Candidate]:
    found: list[_Candidate] = []
    tokens = question.batch.token_count
    last = torch.empty(0)  # Kept, so that its memory is not used again.

    def note(named: Named) -> None:
        nonlocal last
        folded = _folded(named, named.tensor) if named.tensor.is_floating_point() else None
        if folded is not None and (not tokens or folded.shape[2:] == (tokens,) or "images" in question.batch.kinds):
            same = found and (last.data_ptr(), last.numel()) == (named.tensor.data_ptr(), named.tensor.numel())
            memory, last = found[-1].memory if same else len(found), named.tensor
            found.append(_Candidate(named.name, "Norm" in named.type, "T" in named.layout.axes, memory))

    if len(question.resident.tree.sites) > 1 and not question.resident.tree.sites[1].scripted:
        question.visit(["*"], note)
    return found


def _choose(question: Question) -> str:
    """The last tensor whose places the target depends on.

    Where a head reads one token, that lies inside the last attention. The norm before it is taken, which has all that
    the attention reads.
    """
    candidates = _candidates(question)
    for end in range(len(candidates), 0, -_AT_ONCE):
        some = candidates[max(0, end - _AT_ONCE) : end]
        slopes = question.slopes([only(each.name) for each in some])
        live = [each for each in some if _is_live(slopes.values[each.name], slopes.gradients[each.name])]
        if not live:
            continue
        best = live[-1]
        if best.has_tokens and best.memory != candidates[-1].memory and slopes.classes is not None:
            return next((each for each in reversed(live) if each.is_norm), best).name
        for each in reversed(live):
            if each.memory != best.memory:
                break
            best = min(each, best, key=lambda one: ("/" in one.name, one.name.count("."), one is each))
        return best.name
    raise InvalidInput(
        f"no layer of {question.resident.name} has feature maps or tokens that the target depends on, "
        "which Grad-CAM needs; use saliency or integrated_gradients"
    )


def default_layer(question: Question) -> str:
    """Chosen without the edits, so that maps with and without them can be compared."""
    target, facts = question.plan.target, question.resident.facts
    key = [tensor.shape[1:] for _, tensor in question.batch.tensors()], target.channel.layer
    known, layer = facts.get(_CHOICE, (None, ""))
    if known != key:
        layer = _choose(replace(question, plan=Plan(question.plan.stop_after, target)))
        facts[_CHOICE] = key, layer
    return str(layer)


def gradcam(question: Question, layer: str | None) -> tuple[Slopes, Named]:
    """The pass, and the map under its layer's name: samples × places."""
    name = default_layer(question) if layer is None else layer
    slopes = question.slopes([only(name) if layer is None else name])
    if name not in slopes.values and len(slopes.values) != 1:
        raise NotFound.among("single tensor", name, slopes.values)
    named = slopes.values[name] if name in slopes.values else next(iter(slopes.values.values()))
    gradient = slopes.gradients[named.name]
    values, slope = _folded(named, named.tensor), _folded(named, gradient)
    if values is None or slope is None:
        raise InvalidInput(
            f"{named.name} ({shape_text(named.tensor.shape)}, layout {named.layout.axes}) has no maps or tokens for "
            "Grad-CAM to weigh; name an earlier layer, or leave layer= out"
        )
    if not _is_live(named, gradient):
        remedy = "name an earlier layer, or leave layer= out" if layer else "try another target, or fewer edits"
        raise InvalidInput(
            f"the target's gradient is zero at every patch or word of {named.name}, so its map would show nothing; "
            + remedy
        )
    real, places = _real(named, values), tuple(range(2, values.dim()))
    weights = slope.where(real, 0).sum(places, keepdim=True) / real.sum(places, keepdim=True)
    axes = "NHW" if named.layout.patches else "N" + named.layout.axes.replace("N", "").replace("C", "")
    return slopes, replace(named, tensor=(weights * values).where(real, 0).sum(1), layout=Layout(axes))
