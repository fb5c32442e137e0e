"""The protocol's input tensors and datatypes, as the contract's."""

import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from layerscope.errors import InvalidInput
from layerscope.limits import Limits
from layerscope.v1 import tensor_pb2
from layerscope.wire.dtypes import tensor_type

# Each datatype's dtype, and the field that holds it where the contents are typed.
_TYPES = {
    "BOOL": ("bool", "bool_contents"),
    **{f"INT{bits}": (f"int{bits}", "int_contents") for bits in (8, 16, 32)},
    "INT64": ("int64", "int64_contents"),
    **{f"UINT{bits}": (f"uint{bits}", "uint_contents") for bits in (8, 16, 32)},
    "UINT64": ("uint64", "uint64_contents"),
    "FP16": ("float16", None),
    "BF16": ("bfloat16", None),
    "FP32": ("float32", "fp32_contents"),
    "FP64": ("float64", "fp64_contents"),
    "BYTES": ("bytes", "bytes_contents"),
}
DATATYPES = {dtype: datatype for datatype, (dtype, _) in _TYPES.items()}
_PROMPT_NAMES = ("text", "input_ids")


def _typed(tensor: Any) -> Sequence[Any]:
    field = _TYPES[tensor.datatype][1]
    if field is None or any(each.name != field for each, _ in tensor.contents.ListFields()):
        place = f"{field} or " if field else ""
        raise InvalidInput(f"{tensor.name!r} is {tensor.datatype}; put its values in {place}raw_input_contents")
    return list(getattr(tensor.contents, field))


def _elements(name: str, raw: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(raw):
        start = at + 4
        at = start + int.from_bytes(raw[at:start], "little")
        if at > len(raw):
            raise InvalidInput(f"{name!r} ends inside an element; put its length before each, in 4 little-endian bytes")
        yield raw[start:at]


def _strings(tensor: Any, raw: bytes | None, limits: Limits) -> tensor_pb2.Input:
    elements = _typed(tensor) if raw is None else list(_elements(tensor.name, raw))
    limits.check("batch", len(elements))
    if len(elements) != math.prod(tensor.shape):
        raise InvalidInput(f"{tensor.name!r} has {len(elements)} elements; give it the shape [{len(elements)}]")
    if tensor.name not in _PROMPT_NAMES:
        images = [tensor_pb2.Image(file=tensor_pb2.Blob(data=each)) for each in elements]
        return tensor_pb2.Input(images=tensor_pb2.Images(images=images))
    try:
        return tensor_pb2.Input(prompts=tensor_pb2.Prompts(prompts=[each.decode() for each in elements]))
    except UnicodeDecodeError:
        raise InvalidInput(f"{tensor.name!r} is not UTF-8; encode prompts so, and name image files `images`") from None


def _value(tensor: Any, raw: bytes | None, limits: Limits) -> tensor_pb2.Input:
    if tensor.datatype not in _TYPES:
        raise InvalidInput(f"{tensor.name!r} has the datatype {tensor.datatype!r}; use one of {', '.join(_TYPES)}")
    if len(tensor.shape) > 32 or min(tensor.shape, default=0) < 0:
        raise InvalidInput(f"{tensor.name!r} has the shape {tensor.shape[:33]}; give the real sizes of up to 32 axes")
    if raw is not None and tensor.contents.ListFields():
        raise InvalidInput(f"{tensor.name!r} has both raw and typed contents; send one of them")
    if tensor.datatype == "BYTES":
        return _strings(tensor, raw, limits)
    dtype = _TYPES[tensor.datatype][0]
    if raw is None:
        values = np.array(_typed(tensor), object)
        if (
            "int" in dtype
            and values.size
            and not np.iinfo(dtype).min <= values.min() <= values.max() <= np.iinfo(dtype).max
        ):
            raise InvalidInput(f"{tensor.name!r} holds a value that is no {tensor.datatype}; use a wider datatype")
        raw = values.astype(dtype).tobytes()
    blob = tensor_pb2.Blob(data=raw)
    return tensor_pb2.Input(tensor=tensor_pb2.Tensor(type=tensor_type(dtype, tensor.shape), blob=blob))


def read_input(request: Any, limits: Limits) -> tensor_pb2.Input:
    """A lone input is the only argument. Several are keywords, or positional if named `…__0`, `…__1` and so on."""
    count = len(request.inputs)
    raws = list(request.raw_input_contents) or [None] * count
    if len(raws) != count:
        raise InvalidInput(f"there are {count} inputs and {len(raws)} raw_input_contents; send one for each")
    values = {each.name: _value(each, raw, limits) for each, raw in zip(request.inputs, raws, strict=True)}
    if len(values) < count:
        raise InvalidInput("two inputs have one name; name each after its argument")
    if count <= 1:
        return next(iter(values.values()), tensor_pb2.Input())
    places = {int(found[1]): name for name in values if (found := re.search(r"__(\d{1,9})$", name))}
    if not places:
        entries = [tensor_pb2.Input.Entry(key=name, value=value) for name, value in values.items()]
        return tensor_pb2.Input(dict=tensor_pb2.Input.Entries(entries=entries))
    if sorted(places) != list(range(count)):
        raise InvalidInput(
            f"the inputs' positions are unclear; end their names in __0 to __{count - 1}, or use keywords"
        )
    return tensor_pb2.Input(tuple=tensor_pb2.Input.Items(items=[values[places[at]] for at in range(count)]))
