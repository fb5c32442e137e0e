"""What is wrong or odd in a set of statistics. A sound, trained model should give little or nothing."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from layerscope import Stats
from layerscope.views.text import count_text, number_text

Level = Literal["error", "warning", "note"]

_BOUNDS = {"Sigmoid": (0, 1), "Hardsigmoid": (0, 1), "Tanh": (-1, 1), "Softsign": (-1, 1)}
_TAIL = 0.02
_EXPLODED, _VANISHED = 1e3, 1e-4
_FLOAT16_MAX = 65504
_FEW_POSITIONS = 400
_RECTIFIER_DIP = 0.375  # Hardswish goes furthest below zero.
_MOST_NAMED = 5


@dataclass(frozen=True)
class Finding:
    level: Level
    title: str
    text: str
    evidence: tuple[tuple[str, str], ...] = ()
    """The first or worst tensors: each one's name, and what was seen in it."""


def passes_through(module_type: str) -> bool:
    """Whether a module of this type hands on its input unchanged, in eval mode."""
    kinds = ("Identity", "DropPath", "StochasticDepth", "AlphaDropout", "FeatureAlphaDropout")
    return module_type in kinds or module_type.startswith("Dropout")


def find(
    stats: Mapping[str, Stats],
    types: Mapping[str, str],
    parameters: Mapping[str, Stats],
    *,
    untrained: bool,
    of_run: bool = False,
) -> list[Finding]:
    floats = [each for each in stats.values() if "float" in each.dtype and each.count]
    inputs = [each for each in floats if each.name.startswith("@input")]
    layers = [each for each in floats if each.name[0] != "@" and not passes_through(types.get(each.name, ""))]
    # The output repeats the last layer, unless the model has no layers to look into.
    layers = layers or [each for each in floats if each not in inputs]
    findings = [
        *_non_finite(list(parameters.values()), "the parameters"),
        *_non_finite(floats, "the run" if of_run else "the pass"),
        *_scale(inputs, [each for each in layers if "Softmax" not in types.get(each.name, "")]),
        *_saturation(layers[:-1], types),  # A last sigmoid is meant to be sure.
        # An embedding of one position or token type is the same everywhere by design.
        *_dead_channels([each for each in layers if "Embedding" not in types.get(each.name, "")], of_run),
        *_dead_filters(list(parameters.values())),
    ]
    if untrained:
        findings.insert(0, Finding("warning", "Untrained", "The weights are random, so the output means nothing."))
    return sorted(findings, key=lambda each: ("error", "warning", "note").index(each.level))


def _finding(level: Level, title: str, text: str, evidence: Sequence[tuple[str, str]]) -> Finding:
    return Finding(level, title, text, tuple(evidence[:_MOST_NAMED]))


def _where(names: Sequence[str], noun: str) -> str:
    return names[0] + (f" and {count_text(len(names) - 1, f'other {noun}')}" if len(names) > 1 else "")


def _non_finite(tensors: Sequence[Stats], where: str) -> Iterator[Finding]:
    if broken := [each for each in tensors if each.nan or each.inf]:
        kinds = " and ".join(kind for kind in ("NaN", "Inf") if any(getattr(each, kind.lower()) for each in broken))
        first = "the input itself" if broken[0].name.startswith("@input") else broken[0].name
        text = f"First seen in {first}; {count_text(len(broken), 'tensor')} in all."
        evidence = [(each.name, f"{each.nan:,} NaN and {each.inf:,} Inf in {each.count:,} values") for each in broken]
        yield _finding("error", f"{kinds} in {where}", text, evidence)


def _size(stats: Stats) -> float:
    """The root mean square."""
    return math.hypot(stats.mean, stats.std)


def _sizes(tensors: Sequence[Stats]) -> list[tuple[str, str]]:
    return [(each.name, f"root mean square {number_text(_size(each))}") for each in tensors]


def _scale(inputs: Sequence[Stats], layers: Sequence[Stats]) -> Iterator[Finding]:
    # Normalisation brings any input to about 1, so a layer stands out only if it is far from both.
    usual = [1.0, *(size for size in map(_size, inputs) if size > 0)]
    live = [each for each in layers if _size(each) > 0]
    if large := [each for each in live if _size(each) > _EXPLODED * max(usual)]:
        peak = max(large, key=_size)
        text = (
            f"The root mean square passes {number_text(_EXPLODED * max(usual))} at {large[0].name} and peaks at "
            f"{number_text(_size(peak))} in {peak.name}. Check the initialisation and the normalisation."
        )
        yield _finding("warning", "Exploding scale", text, _sizes(large))
    faint = [_size(each) < _VANISHED * min(usual) for each in live]
    # One faint layer may be a residual branch that is switched off: it takes three in a row, or the last.
    if (start := next((at for at in range(len(live)) if all(faint[at : at + 3])), None)) is not None:
        small = [each for each, is_faint in zip(live[start:], faint[start:], strict=True) if is_faint]
        least = min(small, key=_size)
        text = (
            f"The root mean square falls below {number_text(_VANISHED * min(usual))} at {small[0].name} and is least "
            f"in {least.name}, at {number_text(_size(least))}. Check the initialisation and the normalisation."
        )
        yield _finding("warning", "Vanishing scale", text, _sizes(small))
    if tight := [each for each in live if each.dtype == "float16" and max(each.max, -each.min) > _FLOAT16_MAX / 2]:
        evidence = [(each.name, f"reaches {number_text(max(each.max, -each.min))}") for each in tight]
        text = f"{tight[0].name} passes half of float16's greatest value. bfloat16 has room to spare."
        yield _finding("warning", "Close to overflow", text, evidence)


def _saturated(stats: Stats, low: float, high: float) -> float:
    """A lower bound on the share: only bins that lie wholly in a tail count."""
    edges, margin = np.clip(stats.edges, stats.min, stats.max), _TAIL * (high - low)
    return float(stats.counts[(edges[1:] <= low + margin) | (edges[:-1] >= high - margin)].sum() / stats.count)


def _saturation(layers: Sequence[Stats], types: Mapping[str, str]) -> Iterator[Finding]:
    shares = {
        each.name: _saturated(each, *_BOUNDS[kind]) for each in layers if (kind := types.get(each.name)) in _BOUNDS
    }
    if worst := sorted((name for name in shares if shares[name] >= 0.5), key=lambda name: -shares[name]):
        text = (
            f"In {_where(worst, 'layer')}, half or more of the values lie within "
            f"{_TAIL:.0%} of an end of the function's range, where little gradient passes."
        )
        evidence = [(name, f"{types[name]}, at least {math.floor(shares[name] * 100)}% saturated") for name in worst]
        yield _finding("warning" if shares[worst[0]] >= 0.9 else "note", "Saturation", text, evidence)


def _dead_share(stats: Stats) -> float:
    return stats.dead / stats.channels if stats.dead and stats.channels else 0.0


def _dead_evidence(tensors: Sequence[Stats], what: str) -> list[tuple[str, str]]:
    return [(each.name, f"{each.dead:,} of {each.channels:,} {what}") for each in tensors]


def _is_dying(stats: Stats, of_run: bool) -> bool:
    # After a ReLU or its smooth kin, a small map is often silent just because this input lacks its feature.
    selective = -_RECTIFIER_DIP <= stats.min <= 0 and stats.count < _FEW_POSITIONS * (stats.channels or 1)
    return _dead_share(stats) >= (0.9 if selective and not of_run else 0.25)


def _dead_channels(layers: Sequence[Stats], of_run: bool) -> Iterator[Finding]:
    where = "over the whole data set" if of_run else "on this input"
    silent = [each for each in layers if each.zeros == each.count > 1]
    if silent:
        text = f"Nothing but zeros leaves {count_text(len(silent), 'layer')} {where}, first {silent[0].name}."
        evidence = [(each.name, f"all {each.count:,} values are zero") for each in silent]
        yield _finding("warning", "Dead layers", text, evidence)
    if dying := sorted(
        (each for each in layers if _is_dying(each, of_run) and each not in silent), key=_dead_share, reverse=True
    ):
        text = (
            f"In {_where([each.name for each in dying], 'layer')}, a quarter or more of the channels "
            f"are flat {where}. Other inputs may wake them."
        )
        level: Level = "warning" if _dead_share(dying[0]) >= 0.75 else "note"
        yield _finding(level, "Dead channels", text, _dead_evidence(dying, "channels"))


def _dead_filters(parameters: Sequence[Stats]) -> Iterator[Finding]:
    if dying := sorted((each for each in parameters if _dead_share(each) >= 0.1), key=_dead_share, reverse=True):
        text = (
            f"In {_where([each.name for each in dying], 'weight')}, a tenth or more of the filters are "
            "zero or next to it, and respond to no input."
        )
        level: Level = "warning" if _dead_share(dying[0]) >= 0.5 else "note"
        yield _finding(level, "Dead filters", text, _dead_evidence(dying, "filters"))
