from typing import Any, TypedDict

from layerscope._channel import Channel


class CompareOptions(TypedDict, total=False):
    timeout: float | None


class Comparison: ...


def compare(channel: Channel, model: str, x: Any, second: Any, options: CompareOptions) -> Comparison:
    raise NotImplementedError
