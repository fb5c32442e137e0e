"""Reports the functional operations of a pass: `F.relu`, `+`, `torch.cat` and the rest."""

import operator
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

from torch import nn
from torch.overrides import TorchFunctionMode

from layerscope_server.capture.attention import ATTENTION, AttentionWatch
from layerscope_server.capture.hooks import Trace, current_trace, is_transformed
from layerscope_server.capture.tree import Site

_SYNONYMS = {
    "truediv": "div",
    "floordiv": "floor_divide",
    "concat": "cat",
    "concatenate": "cat",
    ATTENTION: "attention_op",  # A library's function of that name gives its output, not its weights.
}
_NO_OPERATIONS = frozenset(
    {"get", "set", "size", "dim", "numel", "len", "stride", "is_contiguous", "is_floating_point"}
)


@lru_cache(maxsize=4096)
def _plain_name(name: str) -> str:
    """`x + y`, `1 + x`, `x += y`, `x.add_(y)` and `torch.add` are all "add"."""
    word = name.partition(".")[0].strip("_")
    if word[:1] in ("r", "i") and name.startswith("__") and hasattr(operator, f"__{word[1:]}__"):
        word = word[1:]
    word = {"rsub": "sub", "rdiv": "div", "idiv": "div"}.get(word, word)
    return _SYNONYMS.get(word, word)


@lru_cache(maxsize=1024)
def _is_torchs_own(kind: type) -> bool:
    owner = next(base for base in kind.__mro__ if "forward" in vars(base))
    return owner.__module__.startswith("torch.nn.")


def _is_one_operation(module: nn.Module) -> bool:
    """torch's own layers are, and what they give already has their name."""
    kind: Any = type(module)
    return _is_torchs_own(kind) and not module._modules.keys() - {"parametrizations"}


class Operations(TorchFunctionMode):
    """Entered only for a request that asks for operations: it slows a pass, and switches fused kernels off."""

    def __init__(self, trace: Trace, reports: bool = True, attention: Collection[Site] = ()) -> None:
        super().__init__()
        self._trace, self._reports = trace, reports
        self._attention = AttentionWatch(trace, attention) if attention else None

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        trace, kwargs = self._trace, kwargs or {}
        if trace.observing or not trace.stack or current_trace() is not trace or is_transformed():
            return func(*args, **kwargs)
        spelling, owner = getattr(func, "__name__", "call"), trace.stack[-1].site
        if (name := _plain_name(spelling)) in _NO_OPERATIONS:
            return func(*args, **kwargs)
        if self._reports and not _is_one_operation(owner.module):
            result = self._reported(owner.operation(name), func, args, kwargs)
        else:
            result = func(*args, **kwargs)
        if self._attention:
            self._attention.saw(name, func, args, kwargs, result)
        return result

    def _reported(self, site: Site, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        trace = self._trace
        args, kwargs = trace.enter(site, args, kwargs) or (args, kwargs)
        result = func(*args, **kwargs)
        changed = trace.leave(site, args[0] if site.op == "setitem" else result)
        return result if changed is None or result is None else changed
