"""The wire reference, from the comments in proto/, which buf puts into a descriptor set."""

import re
import subprocess
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto, FileDescriptorSet

from scripts.reference.markdown import document, link, prose, table

_PACKAGE = "layerscope.v1"
_FIRST = ["service", "tensor", "probe", "part", "result"]  # The order to read them in. Any others follow.
_INTRODUCTION = (
    f"The gRPC package `{_PACKAGE}`, as [proto/](../../proto/layerscope/v1) defines it. "
    "[Integration](../integration.md) has clients that are built from it alone."
)

Place = tuple[int, ...]
"""The field numbers and indices that lead from a file's descriptor to one of its parts."""


def _children(parent: Any, place: Place, field: str) -> Iterator[tuple[Any, Place]]:
    number = parent.DESCRIPTOR.fields_by_name[field].number
    return ((child, (*place, number, index)) for index, child in enumerate(getattr(parent, field)))


def _type(name: str) -> str:
    name = name.removeprefix(f".{_PACKAGE}.")
    return link(name, name)


def _field_type(field: FieldDescriptorProto) -> str:
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    label = "optional " if field.proto3_optional else "repeated " if field.label == field.LABEL_REPEATED else ""
    return label + (_type(field.type_name) if field.type_name else scalar)


class _File:
    def __init__(self, file: FileDescriptorProto) -> None:
        self._file = file
        self._locations = {tuple(each.path): each for each in file.source_code_info.location}

    def blocks(self) -> Iterator[str]:
        yield f"## {Path(self._file.name).name}"
        yield self._comment((FileDescriptorProto.SYNTAX_FIELD_NUMBER,))
        for service, place in _children(self._file, (), "service"):
            rows = [
                (
                    f"`{method.name}`",
                    "stream " * method.client_streaming + _type(method.input_type),
                    "stream " * method.server_streaming + _type(method.output_type),
                    self._comment(at),
                )
                for method, at in _children(service, place, "method")
            ]
            yield from (f"### {service.name}", self._comment(place), table(["Method", "Takes", "Gives", "Notes"], rows))
        yield from self._definitions(self._file, (), "message_type", "")

    def _comment(self, place: Place) -> str:
        found = self._locations[place]
        text = "\n".join([*found.leading_detached_comments, found.leading_comments, found.trailing_comments])
        return prose(re.sub(r"^ ", "", text, flags=re.M))

    def _definitions(self, parent: Any, place: Place, messages: str, prefix: str) -> Iterator[str]:
        both = [*_children(parent, place, messages), *_children(parent, place, "enum_type")]
        for each, at in sorted(both, key=lambda pair: self._locations[pair[1]].span[0]):
            yield from (f"### {prefix}{each.name}", self._comment(at))
            if hasattr(each, "value"):
                values = _children(each, at, "value")
                rows = [(f"`{value.name}`", str(value.number), self._comment(where)) for value, where in values]
                yield table(["Value", "No.", "Notes"], rows)
            else:
                yield from self._fields(each, at)
                yield from self._definitions(each, at, "nested_type", f"{prefix}{each.name}.")

    def _fields(self, message: Any, place: Place) -> Iterator[str]:
        rows, below = [], []
        oneofs = list(_children(message, place, "oneof_decl"))
        for field, at in _children(message, place, "field"):
            note = self._comment(at)
            if "\n\n" in note:  # A table's cell cannot hold paragraphs.
                below.append(f"`{field.name}`: {note}")
                note = "See below."
            chosen = field.HasField("oneof_index") and not field.proto3_optional
            oneof = f"`{oneofs[field.oneof_index][0].name}`" if chosen else ""
            rows.append((f"`{field.name}`", str(field.number), _field_type(field), oneof, note))
        yield table(["Field", "No.", "Type", "One of", "Notes"], rows) or "No fields."
        for oneof, at in oneofs:
            if at in self._locations and (note := self._comment(at)):
                yield f"`{oneof.name}`: {note}"
        yield from below


def page() -> str:
    command = [Path(sysconfig.get_path("scripts"), "buf"), "build", "--as-file-descriptor-set", "--output", "-"]
    built = FileDescriptorSet.FromString(subprocess.check_output(command, cwd=Path(__file__).parents[2]))
    files = {Path(file.name).stem: file for file in built.file if file.package == _PACKAGE}
    order = [*_FIRST, *sorted(files.keys() - _FIRST)]
    index = " · ".join(link(f"{name}.proto", f"{name}.proto") for name in order)
    blocks = [block for name in order for block in _File(files[name]).blocks()]
    return document("Wire reference", "the comments in proto/", [_INTRODUCTION, index, *blocks])
