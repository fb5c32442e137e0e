"""What `torch.save` writes: a zip archive, or before torch 1.6 a row of pickles."""

import struct
import sys
import zipfile
from functools import partial

import torch

from layerscope_models.checkpoints.file import CheckpointFile, Contents
from layerscope_models.checkpoints.state_dicts import extra_state, find_weights, tensors_of
from layerscope_models.checkpoints.unpickling import SAVE_A_STATE_DICT, unpickle
from layerscope_models.errors import BadInput

_ZIP = b"PK\x03\x04"
_PICKLE = b"\x80"


def is_torch(head: bytes) -> bool:
    return head.startswith((_ZIP, _PICKLE))


def read_torch(file: CheckpointFile) -> Contents:
    records = _mappable_records(file) if file.read(0, 4) == _ZIP else []
    storages: list[torch.UntypedStorage] = []
    saved = unpickle(file, mapped=bool(records), on_storage=storages.append)
    file.check_unchanged(file.path.stat())

    # torch maps the archive as a whole, so pages read through its tensors would stay resident. We use those tensors
    # only for their addresses: the lowest is that of the first record, which gives every tensor's place in the file.
    addresses = {storage.data_ptr() for storage in storages if storage.nbytes()}
    base = min(addresses) - _data_offset(file, records[0]) if records and len(addresses) == len(records) else None

    weights = find_weights(saved)
    readers = {key: partial(_tensor, file, base, value) for key, value in tensors_of(weights.entries).items()}
    return Contents(readers, weights.note, weights.groups, extra_state(weights.entries))


def _mappable_records(file: CheckpointFile) -> list[zipfile.ZipInfo]:
    """The records of tensor data in file order, or none if their bytes cannot be used as they lie."""
    try:
        with zipfile.ZipFile(file.stream) as archive:
            records = {record.filename.partition("/")[2]: record for record in archive.infolist()}
            order = archive.read(records["byteorder"]) if "byteorder" in records else b"little"
    except Exception as error:  # zipfile has no one error for damage.
        raise file.damaged("its zip directory cannot be read") from error
    if "constants.pkl" in records:
        raise BadInput(f"{file.name} is a TorchScript archive, which holds code. {SAVE_A_STATE_DICT}")
    if "data.pkl" not in records:
        raise BadInput(f"{file.name} is a zip archive that `torch.save` did not write. Unpack the checkpoint from it.")
    data = [record for name, record in records.items() if name.startswith("data/") and record.file_size]
    # torch maps a repacked, compressed archive without complaint, and gives wrong values.
    compressed = any(record.compress_type != zipfile.ZIP_STORED for record in data)
    # torch.load goes by the suffix when it is given a path, and mapping needs one.
    if compressed or order != sys.byteorder.encode() or file.path.suffix == ".safetensors":
        return []
    return sorted(data, key=lambda record: record.header_offset)


def _data_offset(file: CheckpointFile, record: zipfile.ZipInfo) -> int:
    """A record's data follows 30 bytes of header, which end with the lengths of two more fields."""
    lengths: tuple[int, int] = struct.unpack("<HH", file.read(record.header_offset + 26, 4))
    return record.header_offset + 30 + sum(lengths)


def _tensor(file: CheckpointFile, base: int | None, saved: torch.Tensor) -> torch.Tensor:
    tensor = saved.detach()
    if tensor.layout != torch.strided:
        file.check_unchanged()
        return tensor.to_dense()
    if base is not None and tensor.numel() and 0 <= tensor.data_ptr() - base < file.size:
        # Many tensors can be views of one flat buffer, so only the stretch that this one covers is fetched.
        reach = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
        data = file.span(tensor.data_ptr() - base, reach * tensor.element_size())
        tensor.set_(data.untyped_storage(), 0, tensor.shape, tensor.stride())
    elif not tensor.is_quantized:
        tensor = tensor.clone()
    return tensor.dequantize() if tensor.is_quantized else tensor.resolve_conj().resolve_neg()
