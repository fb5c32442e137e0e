"""The table of flags in docs/limits.md, from the fields of `Limits`."""

import re
from dataclasses import Field, fields

from layerscope.limits import Limits, flag
from scripts.reference.markdown import prose, table
from scripts.reference.python import describe, package


def _default(field: Field) -> str:
    if field.default is None:
        return "Automatic"
    for unit, size in (("GiB", 1 << 30), ("MiB", 1 << 20)):
        if field.name.endswith("bytes") and field.default % size == 0:
            return f"{field.default // size} {unit}"
    return f"{field.default:,}"


def page(present: str) -> str:
    """`present`, with a new table between its two marks."""
    rows = []
    for field in fields(Limits):
        what = prose(field.metadata["what"])
        note = describe(package()["Limits"][field.name])
        rows.append((f"`{flag(field.name)}`", _default(field), f"{what[0].upper()}{what[1:]}. {note}"))
    head, _, tail = re.split(r"(?<=-->\n)(.*)(?=<!--)", present, flags=re.S)
    return f"{head}\n{table(['Flag', 'Default', 'Limits'], rows)}\n\n{tail}"
