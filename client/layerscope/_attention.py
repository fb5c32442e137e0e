from typing import Any, TypedDict

from layerscope._channel import Channel


class AttentionOptions(TypedDict, total=False):
    timeout: float | None


class Attention: ...


def attention(channel: Channel, model: str, x: Any, second: Any, options: AttentionOptions) -> Attention:
    raise NotImplementedError
