from typing import Any, TypedDict

from layerscope._channel import Channel


class FindNanOptions(TypedDict, total=False):
    timeout: float | None


class NanReport: ...


def find_nan(channel: Channel, model: str, x: Any, options: FindNanOptions) -> NanReport:
    raise NotImplementedError
