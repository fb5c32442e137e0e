"""Any tensor as one of a few kinds, with its axes in one order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from layerscope.views.raster.resample import Floats, Ints
from layerscope.views.subject import Patches, Subject
from layerscope.views.text import count_text, shape_text

Kind = Literal["maps", "vector", "tokens", "signal", "matrix"]
Noun = Literal["channel", "filter", "feature", "value", "map", "row", "column"]
MAX_SAMPLES = 64


@dataclass(frozen=True)
class Form:
    kind: Kind
    values: Floats
    """Samples × channels × planes × height × width, contiguous.

    Planes are a volume's slices or a filter's kernels. Tokens, a signal and a matrix's row run along the width.
    """
    samples: Ints
    channels: Ints
    """-1 where the tensor has no channel axis."""
    noun: Noun
    """What an entry of the channel axis is."""
    notes: tuple[str, ...]
    spatial: bool
    """Height and width are known to be those of the model's input image."""
    tokens: list[list[str | None]] | None
    patches: Patches | None
    """Set where tokens were folded into maps."""

    @property
    def area(self) -> int:
        """How many values a channel has."""
        return math.prod(self.values.shape[2:])


def arrange(subject: Subject) -> Form:
    """The form of a tensor that is not empty."""
    values, layout, notes = _with_samples(subject)
    # An axis of one entry that is not known to be anything says nothing about the kind.
    idle = tuple(axis for axis, letter in enumerate(layout, 1) if letter in "?X" and values.shape[axis] == 1)
    values, layout = values.squeeze(idle), "".join(a for axis, a in enumerate(layout, 1) if axis not in idle)
    known, folded = "H" in layout and "W" in layout, None
    if subject.patches and sorted(layout) == ["C", "T"]:
        prefix, rows, columns = subject.patches
        tokens = values if layout == "CT" else values.swapaxes(1, 2)
        if tokens.shape[2] == prefix + rows * columns:
            values, layout, known = tokens[..., prefix:].reshape(*tokens.shape[:2], rows, columns), "CHW", True
            folded = subject.patches
            left_out = f"; {count_text(prefix, 'prefix token')} left out" if prefix else ""
            notes.append(f"Patch tokens folded into their {rows}×{columns} grid{left_out}.")

    kind, roles = _roles(layout)
    groups = [[axis for axis, role in enumerate(roles, 1) if role == wanted] for wanted in "CPHW"]
    sizes = [[values.shape[axis] for axis in group] for group in groups]
    values = values.transpose(0, *(axis for group in groups for axis in group))
    values = np.ascontiguousarray(values).reshape(len(values), *map(math.prod, sizes))
    if len(groups[0]) > 1:
        notes.append(f"Axes of {shape_text(sizes[0])} are numbered as one.")
    if kind == "maps" and "I" in layout and values.shape[3:] == (1, 1):
        kind, values = "matrix", values.swapaxes(2, 4)
    if kind != "tokens" and math.prod(values.shape[2:]) == 1:
        kind = "vector"

    is_channel = [layout[axis - 1] for axis in groups[0]] == ["C"]
    channels = numbers(subject.channels if is_channel else None, values.shape[1]) if groups[0] else np.array([-1])
    samples = numbers(subject.samples, len(values))
    texts = _token_texts(subject, values) if kind == "tokens" else None
    noun = _noun(kind, is_channel, subject.is_parameter)
    spatial = known and kind == "maps" and values.shape[2] == 1 and not subject.is_parameter
    return Form(kind, _without_padding(values, texts), samples, channels, noun, tuple(notes), spatial, texts, folded)


def _with_samples(subject: Subject) -> tuple[Floats, str, list[str]]:
    """The values with a sample axis first, the letters of the other axes, and what had to be guessed."""
    values, layout, notes = subject.values, subject.layout, []
    if "?" in layout:
        layout = _guess(layout, values.shape, subject.is_parameter)
        how = "by its shape" if "X" in layout else f"as {layout}"
        notes.append(f"The layout is not known ({subject.layout}); drawing it {how} is a guess. Set layout=.")
    if "N" not in layout:
        return values[None], layout, notes
    values = np.moveaxis(values, layout.index("N"), 0)
    most = MAX_SAMPLES if "N" in subject.layout else 1
    if len(values) > most:
        notes.append(f"The first {most} of {len(values):,} samples.")
    return values[:most], layout.replace("N", "", 1), notes


def _guess(layout: str, shape: tuple[int, ...], is_parameter: bool) -> str:
    """The natural reading by rank where no axis but the batch is known. Otherwise unknown axes become `X`."""
    if set(layout) - {"?", "N"}:
        return layout.replace("?", "X")
    sizes = [size for size, letter in zip(shape, layout, strict=True) if letter == "?"]
    rank = len(sizes)
    if is_parameter:
        guess = {1: "C", 2: "XX", 4: "CIHW", 5: "CIDHW"}.get(rank, "X" * rank)
    elif rank == 2 and min(sizes) == 1:
        guess = "XC" if sizes[0] == 1 else "CX"
    elif rank == 3 and sizes[0] == 1 and "N" not in layout:
        guess = "XXX" if min(sizes[1:]) == 1 or max(sizes[1:]) > 3 * min(sizes[1:]) else "CHW"
    else:
        batch = "N" if rank > 3 and "N" not in layout else ""
        rest = rank - len(batch)
        is_image = rest == 3 and sizes[-1] in (1, 3, 4) and min(sizes[-3:-1]) > 4
        guess = batch + ("HWC" if is_image else {1: "C", 2: "XX", 3: "CHW"}.get(rest, "X" * (rest - 4) + "CDHW"))
    letters = iter(guess)
    return "".join(next(letters) if letter == "?" else letter for letter in layout)


def _roles(layout: str) -> tuple[Kind, str]:
    """The kind, and for each axis whether it counts channels (C), planes (P), rows (H) or columns (W)."""
    if "I" in layout or (layout.count("H") == 1 and layout.count("W") == 1):
        roles = {"H": "H", "W": "W", "L": "W", "D": "P", "I": "P"}
        return "maps", "".join(roles.get(letter, "C") for letter in layout)
    for kind, letter in _SEQUENCES:
        if len(layout) <= 2 and layout.count(letter) == 1:
            return kind, "".join("W" if other == letter else "C" for other in layout)
    if len(layout) <= 1:
        return "vector", "C" * len(layout)
    if len(layout) == 2:
        return "matrix", "CW"
    return "maps", "C" * (len(layout) - 2) + "HW"


_SEQUENCES: tuple[tuple[Kind, str], ...] = (("tokens", "T"), ("signal", "L"))


def _noun(kind: Kind, is_channel: bool, is_parameter: bool) -> Noun:
    if kind == "vector":
        return "value"
    if is_channel:
        return "filter" if is_parameter else "feature" if kind == "tokens" else "channel"
    return "map" if kind == "maps" else "column" if kind == "tokens" else "row"


def numbers(picked: Sequence[int] | None, count: int) -> Ints:
    """The number in the whole tensor of each of the first `count` entries of an axis."""
    return np.arange(count) if picked is None else np.asarray(picked, np.int64)[:count]


def _token_texts(subject: Subject, values: Floats) -> list[list[str | None]] | None:
    texts = [list(row) for row in (subject.tokens or [])[: len(values)]]
    return texts if [len(row) for row in texts] == [values.shape[-1]] * len(values) else None


def _without_padding(values: Floats, texts: list[list[str | None]] | None) -> Floats:
    """Padding is not drawn. A real token's values take its place, so that it moves no range and counts no NaN."""
    if not texts or all(None not in row for row in texts):
        return values
    values = values.copy()
    for sample, row in zip(values, texts, strict=True):
        padding = np.array([text is None for text in row])
        sample[..., padding] = sample[..., [padding.argmin()]]
    return values
