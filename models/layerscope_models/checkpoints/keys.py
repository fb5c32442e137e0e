"""State-dict keys, less the parts that wrappers add to them."""

import re
from collections.abc import Collection, Iterable

# Nobody names a layer like this, whereas `module` can be the name of a real one.
_WRAPPERS = frozenset({"_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module"})


def plain_keys(keys: Iterable[str], groups: tuple[str, ...] = ()) -> dict[str, str]:
    """Maps plain keys to saved ones. `module.` goes only where it leads every key of a network."""
    plain = _without(_WRAPPERS, keys)
    for group in groups or ("",):
        wrapped = f"{group}module."
        while (members := [key for key in plain if key.startswith(group)]) and all(
            key.startswith(wrapped) for key in members
        ):
            plain = {group + k.removeprefix(wrapped) if k.startswith(wrapped) else k: v for k, v in plain.items()}
    return plain


def comparable_keys(keys: Iterable[str]) -> dict[str, str]:
    """As `plain_keys`, but `module` goes wherever it stands, since DataParallel can wrap one part of a model."""
    return _without(_WRAPPERS | {"module"}, keys)


def _without(parts: frozenset[str], keys: Iterable[str]) -> dict[str, str]:
    """Changes nothing if two keys would become one."""
    saved = list(keys)
    shortened = {}
    for key in saved:
        *path, leaf = key.split(".")
        shortened[".".join([*(part for part in path if part not in parts), leaf])] = key
    return shortened if len(shortened) == len(saved) else {key: key for key in saved}


def is_average(name: str) -> bool:
    """Whether the name is one that scripts give to an averaged copy of the weights."""
    return re.search(r"(^|[^a-z])(ema|swa)([^a-z]|$)", name.lower()) is not None


def some(names: Collection[str]) -> str:
    """A few names for a one-line message."""
    shown = ", ".join(repr(name) for name in list(names)[:3])
    return f"{shown} and {len(names) - 3} more" if len(names) > 3 else shown
