"""Shapes, numbers and users' names as short text."""

import math
from collections.abc import Sequence


def shape_text(shape: Sequence[int]) -> str:
    """`1×6×28×28`, or `scalar` where there is no axis."""
    return "×".join(map(str, shape)) or "scalar"


def number_text(x: float, digits: int = 3) -> str:
    """`x` to `digits` significant digits, with an exponent only where that is easier to read."""
    if not math.isfinite(x):
        return "NaN" if math.isnan(x) else "Inf" if x > 0 else "-Inf"
    if 10**digits - 0.5 <= abs(x) < 99_999.5:
        return f"{x:.0f}"
    mantissa, _, exponent = f"{x + 0.0:.{digits}g}".partition("e")  # Adding zero drops the sign of -0.0.
    return f"{mantissa}e{int(exponent)}" if exponent else mantissa


def range_text(low: float, high: float) -> str:
    """`±3.2` or `0 to 7.5`."""
    return f"±{number_text(high)}" if low == -high != 0 else f"{number_text(low)} to {number_text(high)}"


def count_text(count: int, noun: str) -> str:
    """`1 channel`, `2,048 channels`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def escape(character: str) -> str:
    """A character as Python would write it in an ASCII string."""
    return character.encode("unicode_escape").decode("ascii")


def printable(text: str) -> str:
    """`text` with control, formatting and direction characters escaped, so that it cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else escape(c) for c in text)
