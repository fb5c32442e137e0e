"""Failures that a user can mend. Every message is one line that gives the cause and the remedy."""

import difflib
import textwrap
from collections.abc import Iterable


class BadInput(Exception):
    """A spec, config, checkpoint, image, prompt or data set that cannot be used as it is."""


class Missing(BadInput):
    """A model, file or package that is not there or cannot be fetched."""


class TooLarge(BadInput):
    """An input past a stated limit."""


def cause(error: BaseException) -> str:
    """Someone else's exception, short enough for one of our messages."""
    lines = str(error).strip().splitlines()
    return textwrap.shorten(f"{type(error).__name__}: {lines[0] if lines else ''}", 300, placeholder="...").rstrip(":.")


def nearest(word: str, choices: Iterable[str]) -> str:
    """A question to follow "unknown x", or nothing if no choice is close."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" (did you mean {close[0]!r}?)" if close else ""
