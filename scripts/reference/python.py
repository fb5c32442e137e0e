"""The Python reference, from the names in `layerscope.__all__` and the types that those lead to."""

import functools
import re
from ast import literal_eval
from collections.abc import Iterator
from pathlib import Path

import griffe

import layerscope
from scripts.reference.markdown import document, link, prose, table

_WIDTH = 100
_FIRST = ["Scope", "Model", "Weights", "Results"]
_INTRODUCTION = (
    "Every name of `import layerscope as ls`. The [guide](../python.md) explains inputs, selectors and reductions."
)


@functools.cache
def package() -> griffe.Module:
    return griffe.load("layerscope", search_paths=[Path(layerscope.__file__).parents[1]])


def _find(path: str) -> griffe.Object | None:
    """What a dotted path finally stands for, if that is ours and written by hand."""
    if not path.startswith("layerscope.") or path.startswith("layerscope.v1.") or "(" in path:
        return None
    found = package()[path.removeprefix("layerscope.")]
    return found.final_target if found.is_alias else found


def _named(annotation: griffe.Expr | str | None) -> list[griffe.Object]:
    parts = annotation.iterate(flat=True) if isinstance(annotation, griffe.Expr) else ()
    return [found for part in parts if isinstance(part, griffe.ExprName) and (found := _find(part.canonical_path))]


def _lineage(kind: griffe.Class) -> list[griffe.Class]:
    return [kind, *kind.mro()]


def _derives(kind: griffe.Object, base: str) -> bool:
    return kind.is_class and any(str(each) == base for parent in _lineage(kind) for each in parent.bases)


def _split(attribute: griffe.Attribute) -> tuple[griffe.Expr | str | None, str]:
    """The type, and the text of `Annotated[type, "text"]`."""
    annotation = attribute.annotation
    if str(annotation).startswith("Annotated["):
        return annotation.slice.elements[0], literal_eval(annotation.slice.elements[1])
    return annotation, ""


def describe(member: griffe.Object) -> str:
    annotated = _split(member)[1] if member.is_attribute else ""
    return prose(member.docstring.value if member.docstring else annotated)


def _members(kind: griffe.Class) -> list[griffe.Object]:
    """Its own public members, and those of bases that have no entry of their own."""
    hidden = [] if _derives(kind, "TypedDict") else [base for base in kind.mro() if base.name not in layerscope.__all__]
    members = {name: member for each in [*reversed(hidden), kind] for name, member in each.members.items()}
    own = (member for name, member in members.items() if not name.startswith("_") and not member.is_alias)
    return [member for member in own if "_pb2." not in str(getattr(member, "annotation", ""))]


def _keywords(function: griffe.Function) -> list[griffe.Class]:
    """The TypedDicts that declare its `**options`."""
    unpacked = (each.annotation for each in function.parameters if str(each.annotation).startswith("Unpack["))
    kinds = [kind for annotation in unpacked for named in _named(annotation) for kind in _lineage(named)]
    return [kind for kind in kinds if _members(kind)]


def _mentions(item: griffe.Object) -> Iterator[griffe.Object]:
    if item.is_class:
        for member in _members(item):
            yield from _mentions(member)
    elif item.is_function:
        yield from _keywords(item)
        for annotation in [*(each.annotation for each in item.parameters), item.returns]:
            yield from () if str(annotation).startswith("Unpack[") else _named(annotation)
    else:
        yield from _named(item.annotation if item.parent.is_class else item.value)


def _signature(function: griffe.Function, name: str) -> str:
    parts: list[str] = []
    for each in function.parameters:
        stars = {"variadic positional": "*", "variadic keyword": "**"}.get(each.kind.value, "")
        if each.kind.value == "keyword-only" and not any(part.startswith("*") for part in parts):
            parts.append("*")
        if each.name not in ("self", "cls"):
            typed = "" if re.match(r"Unpack\[|Any$", str(each.annotation)) else f": {each.annotation}"
            default = "" if stars or each.default is None else f"{' = ' if typed else '='}{each.default}"
            parts.append(stars + each.name + typed + default)
    start = f"{'await ' if 'async' in function.labels else ''}{name}("
    end = f") -> {function.returns}"
    if len(line := start + ", ".join(parts) + end) <= _WIDTH:
        return line
    return start + "\n" + "".join(f"    {part},\n" for part in parts) + end


def _function(function: griffe.Function, name: str) -> list[str]:
    groups = [(kind.name, ", ".join(f"`{each.name}`" for each in _members(kind))) for kind in _keywords(function)]
    keywords = "; ".join(link(names, group) for group, names in groups)
    return [f"```py\n{_signature(function, name)}\n```", describe(function), keywords and f"Keywords: {keywords}."]


def _class(kind: griffe.Class) -> list[str]:
    bases = [str(base) for base in kind.bases if re.match(r"(Mapping|Sequence|Iterator|dict)\[", str(base))]
    parents = [link(f"`{base.name}`", base.name) for base in kind.mro() if base.name in layerscope.__all__]
    kin = ", ".join([*parents, *(f"`{base}`" for base in bases)])
    blocks = [f"### {kind.name}", describe(kind), kin and f"Extends {kin}."]
    if kind.name == "Limits":
        return [*blocks, "[Limits](../limits.md) has its fields and their defaults."]
    attributes = {
        f"`{each.name}: {_split(each)[0]}`" if each.annotation else f"`{each.name}`": describe(each)
        for each in _members(kind)
        if each.is_attribute
    }
    if any(attributes.values()):
        blocks += [table(["Keyword" if _derives(kind, "TypedDict") else "Attribute", "Meaning"], attributes.items())]
    elif attributes:
        blocks += [f"Has {', '.join(attributes)}."]
    for method in _members(kind):
        if method.is_function and not method.labels & {"classmethod", "staticmethod"}:
            blocks += _function(method, f"{kind.name}.{method.name}")
    return blocks


def page() -> str:
    public = [_find(f"layerscope.{name}") for name in sorted(layerscope.__all__)]
    items = list(public)
    for item in items:  # It grows meanwhile.
        known = {each.path for each in items}
        items += {each.path: each for each in _mentions(item) if each.path not in known}.values()
    others = sorted(items[len(public) :], key=lambda each: each.name)
    errors = sorted((each for each in public if _derives(each, "Exception")), key=lambda each: len(each.mro()))
    functions = [each for each in public if each.is_function]
    classes = [each for each in public if each.is_class and not _derives(each, "Exception")]
    classes.sort(key=lambda each: _FIRST.index(each.name) if each.name in _FIRST else len(_FIRST))
    keywords = [each for each in others if _derives(each, "TypedDict")]
    inner = [each for each in others if each.is_class and not _derives(each, "TypedDict")]
    aliases = [
        each for each in others if each.is_attribute and not str(each.value).startswith(("TypeVar", "ParamSpec"))
    ]

    index = [
        (link("Functions", "Functions"), ", ".join(link(each.name, f"ls.{each.name}") for each in functions)),
        (link("Classes", "Classes"), ", ".join(link(each.name, each.name) for each in classes)),
        (link("Errors", "Errors"), ", ".join(each.name for each in errors)),
    ]
    blocks = [_INTRODUCTION, table(["Section", "Names"], index), "## Functions"]
    for each in functions:
        blocks += [f"### ls.{each.name}", *_function(each, f"ls.{each.name}")]
    blocks += ["## Classes"]
    for each in classes:
        blocks += _class(each)
    blocks += ["## Errors", table(["Error", "When"], [(f"`{each.name}`", describe(each)) for each in errors])]
    blocks += ["## Keywords", "Each is optional."]
    for each in keywords:
        blocks += _class(each)
    blocks += ["## Other types", "The entries above mention these. They are not attributes of `ls`."]
    blocks += [table(["Alias", "Stands for"], [(f"`{each.name}`", f"`{each.value}`") for each in aliases])]
    for each in inner:
        blocks += _class(each)
    return document("Python reference", "the signatures and docstrings in client/layerscope", blocks)
