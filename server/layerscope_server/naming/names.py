"""Tensor names, `path[:op][#call][@input][/key…]`."""

Keys = tuple[str, ...]

_ESCAPES = {ord(character): f"%{ord(character):02X}" for character in "%:#@/"}


def escape(text: str) -> str:
    return text.translate(_ESCAPES)


def call_name(module: str, call: int) -> str:
    return f"{module}#{call}" if call else module


def tensor_name(module: str, call: int, is_input: bool, keys: Keys) -> str:
    """`module` and `keys` are already escaped. The model itself is the module ""."""
    side = "@input" if is_input else "" if module else "@output"
    return "/".join((call_name(module, call) + side, *keys))
