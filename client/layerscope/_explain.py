from typing import Any, TypedDict

from layerscope._channel import Channel


class ExplainOptions(TypedDict, total=False):
    timeout: float | None


class Explanation: ...


def explain(channel: Channel, model: str, x: Any, second: Any, options: ExplainOptions) -> Explanation:
    raise NotImplementedError
