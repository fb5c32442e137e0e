"""The text that names a model: `lenet`, `torchvision:NAME`, `timm:NAME`, `hf:NAME` or `file.py:Factory`."""

from pathlib import Path

from layerscope_models.errors import BadInput
from layerscope_models.paths import expanded

LIBRARIES = ("torchvision", "timm", "hf")


def split_spec(spec: str) -> tuple[str, str]:
    """The library, file or Python module (empty for a reference network), and the name within it."""
    library, colon, name = spec.partition(":")
    if colon and library in LIBRARIES:
        return library, name
    source, _, name = spec.rpartition(":")
    return source, name


def parse_spec(text: str) -> tuple[str, str]:
    """Reads `[name=]spec` as (name, spec)."""
    name, equals, spec = text.partition("=")
    # An `=` further along belongs to a path, as in hf:runs/lr=0.1.
    if not equals or ":" in name or "/" in name:
        name, spec = split_spec(text)[1], text
    if not name or not split_spec(spec)[1]:
        raise BadInput(f"{text!r} names no model: write it like lenet, r50=torchvision:resnet50 or mine=net.py:Net")
    return name, spec


def spec_under(folder: Path, spec: str) -> str:
    """Makes a path inside the spec relative to the folder."""
    source, name = split_spec(spec)
    if source.endswith(".py"):
        return f"{folder / expanded(source)}:{name}"
    if source == "hf":
        return f"hf:{hub_name_under(folder, name)}"
    if source == "timm" and name.startswith("local-dir:"):
        return f"timm:local-dir:{folder / expanded(name.removeprefix('local-dir:'))}"
    return spec


def hub_name_under(folder: Path, name: str) -> str:
    """A folder's path if the name is one, and otherwise the name."""
    path = folder / expanded(name)
    return str(path) if path.exists() or name.startswith((".", "~")) else name
