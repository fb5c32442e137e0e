"""The limits on a request, each set above real use."""

from dataclasses import dataclass, field, fields

from layerscope.errors import LimitExceeded


def _limit(default: int, what: str) -> int:
    return field(default=default, metadata={"what": what})


@dataclass(frozen=True)
class Limits:
    input_bytes: int = _limit(8 << 30, "bytes of input")
    batch: int = _limit(16_384, "images, prompts or sounds in a batch")
    probes: int = _limit(64, "probes")
    selectors: int = _limit(20_000, "selector items")
    bins: int = _limit(10_000, "histogram bins")

    def check(self, name: str, amount: int) -> None:
        if amount > (limit := getattr(self, name)):
            what = next(each.metadata["what"] for each in fields(self) if each.name == name)
            raise LimitExceeded(f"the request has {amount:,} {what}, and the limit is {limit:,}; split it up")
