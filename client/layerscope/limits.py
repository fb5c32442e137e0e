"""A server's limits, declared once. Each is a flag of `layerscope serve`, and each default lies above real use."""

from dataclasses import dataclass, field, fields
from typing import Any

from layerscope.errors import InvalidInput, LimitExceeded


def _limit(default: float | None, what: str, remedy: str = "split the request") -> Any:
    return field(default=default, metadata={"what": what, "remedy": remedy})


@dataclass(frozen=True)
class Limits:
    """What a server allows, for `limits=` of `embedded` and `attach`. Each field is a `--max-…` flag of `serve`."""

    input_bytes: int = _limit(4 << 30, "bytes of input in one batch")
    pixels: int = _limit(80_000_000, "pixels in one image", "scale it down")
    """They are read from its header."""
    batch_pixels: int = _limit(2_000_000_000, "decoded pixels in a batch that its recipe must see whole")
    """A recipe that pads must."""
    batch: int = _limit(16_384, "images, prompts or sounds in one batch")
    text_bytes: int = _limit(2 << 20, "bytes of prompts in one batch")
    batch_tokens: int = _limit(1 << 20, "tokens in one batch, padding included")
    probes: int = _limit(64, "probes in one call")
    edits: int = _limit(256, "edits in one call")
    selectors: int = _limit(20_000, "selector items in one call")
    patterns: int = _limit(1_000, "globs, types and depths among the selector items")
    picture_width: int = _limit(6_000, "pixels of picture width", "ask for a narrower one")
    """The default is also the most that can be drawn."""
    bins: int = _limit(10_000, "histogram bins", "ask for fewer")
    streams: int = _limit(128, "calls in progress", "try again shortly")
    """Health checks do not count."""
    waiting: int = _limit(64, "passes waiting for memory on one device", "try again shortly")
    queue_bytes: int = _limit(48 << 20, "bytes of results that wait for one reader")
    """A full queue pauses that call's pass, and is no error."""
    stall_seconds: float = _limit(300, "seconds that a client may keep a stream waiting", "read faster")
    """A call that leaves a message unread, or an awaited one unsent, for longer is cancelled."""
    pass_bytes: int | None = _limit(None, "bytes for the passes on one device", "send a smaller batch")
    """By default, what is free on a GPU, or half of the host's memory. Other passes wait for room."""
    model_bytes: int | None = _limit(None, "bytes of models on one device", "unload one")
    """By default, 80% of a GPU, and no limit on the CPU. The least recently used idle model leaves."""

    def __post_init__(self) -> None:
        for each in fields(self):
            if (value := getattr(self, each.name)) is not None and not value > 0:
                raise InvalidInput(f"{flag(each.name)} is {value}; give a number above zero")

    def check(self, name: str, amount: int) -> None:
        """Raises if `amount` is past the limit in the field `name`."""
        if (limit := getattr(self, name)) is not None and amount > limit:
            raise self.exceeded(name, amount, limit)

    def exceeded(self, name: str, amount: int, limit: int) -> LimitExceeded:
        """The error for that, which names the flag."""
        about = next(each.metadata for each in fields(self) if each.name == name)
        return LimitExceeded(
            f"this needs {amount:,} {about['what']}, and the server allows {limit:,}; "
            f"{about['remedy']}, or raise its {flag(name)}"
        )


def flag(name: str) -> str:
    return "--max-" + name.replace("_", "-")
