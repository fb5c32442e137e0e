"""Element types, between the contract's enum, their names and numpy."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from layerscope.errors import InvalidInput
from layerscope.v1 import tensor_pb2

NAMES = {number: name.removeprefix("DTYPE_").lower() for name, number in tensor_pb2.Dtype.items() if number}
_NUMBERS = {name: number for number, name in NAMES.items()}


def dtype_name(number: tensor_pb2.Dtype.ValueType) -> str:
    if number not in NAMES:
        raise InvalidInput(f"a tensor has the unknown dtype {number}; set one of the contract's Dtype values")
    return NAMES[number]


@cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes

        kind: type[np.generic] = getattr(ml_dtypes, name)
        return np.dtype(kind)
    return np.dtype(name)


def tensor_type(dtype: str, shape: Iterable[int]) -> tensor_pb2.TensorType:
    if dtype not in _NUMBERS:
        raise InvalidInput(f"{dtype} values cannot be sent; use one of {', '.join(_NUMBERS)}")
    return tensor_pb2.TensorType(dtype=_NUMBERS[dtype], shape=shape)
