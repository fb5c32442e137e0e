"""The safetensors format: a length, a JSON header and the tensors' bytes.

The library's own reader keeps one mapping of the whole file, so every page that was read stays resident.
"""

import json
import math
from functools import partial

import torch

from layerscope_models.checkpoints.file import CheckpointFile, Contents, Reader
from layerscope_models.errors import BadInput

MAX_HEADER_BYTES = 100_000_000  # The format's own limit.

DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "U16": torch.uint16,
    "U32": torch.uint32,
    "U64": torch.uint64,
    "I8": torch.int8,
    "I16": torch.int16,
    "I32": torch.int32,
    "I64": torch.int64,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E4M3FNUZ": torch.float8_e4m3fnuz,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E5M2FNUZ": torch.float8_e5m2fnuz,
    "F8_E8M0": torch.float8_e8m0fnu,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
    "C64": torch.complex64,
}


def is_safetensors(head: bytes) -> bool:
    return head[8:9] == b"{" and int.from_bytes(head[:8], "little") <= MAX_HEADER_BYTES


def read_safetensors(file: CheckpointFile) -> Contents:
    length = int.from_bytes(file.read(0, 8), "little")
    try:
        header = json.loads(file.read(8, length))
        header.pop("__metadata__", None)
        readers: dict[str, Reader] = {}
        position = 0
        for key, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            if entry["dtype"] not in DTYPES:
                raise BadInput(
                    f"{file.name} stores {key!r} as {entry['dtype']!r}, which cannot be read. "
                    "Save it with 8 or more bits a value."
                )
            dtype, shape = DTYPES[entry["dtype"]], torch.Size(entry["shape"])
            end = position + math.prod(shape) * dtype.itemsize
            if entry["data_offsets"] != [position, end] or min(shape, default=0) < 0:
                raise file.damaged(f"the bytes of {key!r} do not fit its shape")
            readers[key] = partial(_tensor, file, 8 + length + position, dtype, shape)
            position = end
    except (ValueError, TypeError, KeyError, RecursionError, RuntimeError) as error:
        raise file.damaged("its header cannot be read") from error
    if (expected := 8 + length + position) != file.size:
        raise file.damaged(f"it has {file.size:,} bytes where its header describes {expected:,}")
    return Contents(readers)


def _tensor(file: CheckpointFile, offset: int, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    if not shape.numel():
        return torch.empty(shape, dtype=dtype)
    data = file.span(offset, shape.numel() * dtype.itemsize)
    if data.data_ptr() % dtype.itemsize:  # Early writers did not pad the header.
        data = data.clone()
    return data.view(dtype).view(shape)
