"""Arrays, pictures and statistics as files. The path's suffix decides the form."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from layerscope.errors import InvalidInput
from layerscope.views.files import StrPath, expanded, names_folder, numbered_names, replacing, write_atomic
from layerscope.views.grid import FORMATS, Grid
from layerscope.views.stats import Stats
from layerscope.views.text import printable

PICTURES = tuple(FORMATS)
ARRAYS = (".npz", ".safetensors", ".npy")
STATISTICS = (".json", ".csv", *PICTURES)
"""The suffixes that each kind of result can be saved under. Each also takes a folder."""

_FOLDER = ""
_CSV_COLUMNS = "name dtype shape count nan inf zeros min max mean std channels dead untrained".split()  # noqa: SIM905


def save_all(values: Mapping[str, Any], path: StrPath, metadata: dict[str, str], untrained: bool) -> list[Path]:
    """Saves values that are all of one kind, and returns the files."""
    kinds = {type(value) for value in values.values()}
    if kinds == {Grid}:
        return _save_grids(values, path, untrained)
    if kinds == {Stats}:
        return _save_stats(values, path)
    if kinds == {np.ndarray}:
        return _save_arrays(values, path, metadata)
    if not kinds:
        raise InvalidInput("there are no results to save; select at least one tensor")
    raise InvalidInput("these results are of several kinds; collect and save each probe's results apart")


def json_bytes(document: object) -> bytes:
    return json.dumps(document, ensure_ascii=False, allow_nan=False).encode() + b"\n"


def _suffix(path: StrPath, what: str, known: tuple[str, ...]) -> str:
    """The suffix in lower case, or `_FOLDER`."""
    if names_folder(path):
        return _FOLDER
    if (suffix := expanded(path).suffix.lower()) not in known:
        raise InvalidInput(
            f"{what} cannot be saved as {printable(suffix)}; use {', '.join(known)}, or end a folder's name with /"
        )
    return suffix


def _save_grids(grids: Mapping[str, Grid], path: StrPath, untrained: bool) -> list[Path]:
    suffix = _suffix(path, "pictures", PICTURES)
    if suffix != _FOLDER and len(grids) == 1:
        return [grid.save(path) for grid in grids.values()]
    if all(grid.style == "standardized" for grid in grids.values()):
        from layerscope.views.network.contact import contact_sheet, save_channels

        if suffix == _FOLDER:
            return save_channels(grids, Path(path), untrained)
        return [contact_sheet(grids, untrained, FORMATS[suffix]).save(path)]
    if suffix != _FOLDER:
        raise InvalidInput(f"{len(grids)} pictures do not fit in one file; name a folder, or use the overview style")
    files = zip(numbered_names(grids), grids.values(), strict=True)
    return [grid.save(Path(path, stem + grid.suffix)) for stem, grid in files]


def _save_stats(stats: Mapping[str, Stats], path: StrPath) -> list[Path]:
    suffix = _suffix(path, "statistics", STATISTICS)
    if suffix == _FOLDER:
        files = zip(numbered_names(stats), stats.values(), strict=True)
        return [one.save(Path(path, f"{stem}.png")) for stem, one in files]
    if suffix == ".json":
        return [write_atomic(path, json_bytes({name: one.to_dict() for name, one in stats.items()}))]
    if suffix == ".csv":
        return [write_atomic(path, _csv(stats))]
    if len(stats) == 1:
        return [one.save(path) for one in stats.values()]
    from layerscope.views.styles import draw_histograms

    return [draw_histograms(list(stats.values()), {"format": FORMATS[suffix]}).save(path)]


def _csv(stats: Mapping[str, Stats]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, _CSV_COLUMNS, extrasaction="ignore")
    writer.writeheader()
    for name, one in stats.items():
        # A spreadsheet would run such a name as a formula. Plain names like `@input` stay as they are.
        cell = f"'{name}" if re.match(r"[=+\-\t\r]|@.*[^\w/.#@%]", name) else name
        writer.writerow(one.to_dict() | {"name": cell, "shape": "x".join(map(str, one.shape))})
    return text.getvalue().encode()


def _save_arrays(arrays: Mapping[str, NDArray[Any]], path: StrPath, metadata: dict[str, str]) -> list[Path]:
    suffix = _suffix(path, "arrays", ARRAYS)
    if suffix == ".safetensors":
        return [_save_safetensors(arrays, path, metadata)]
    for name, array in arrays.items():
        if array.dtype.isbuiltin == 2:  # A type from outside numpy, which would load as bare bytes.
            raise InvalidInput(
                f"{name!r} is {array.dtype}, which {suffix or '.npy'} cannot hold; "
                "save to .safetensors, or ask for dtype='float32'"
            )
    if suffix == ".npz":
        return [_save_npz(arrays, path)]
    if suffix == ".npy" and len(arrays) > 1:
        raise InvalidInput(f"{len(arrays)} arrays do not fit in one .npy; use .npz, .safetensors or a folder")
    paths = [Path(path)] if suffix else [Path(path, f"{stem}.npy") for stem in numbered_names(arrays)]
    for target, array in zip(paths, arrays.values(), strict=True):
        with replacing(target) as temporary, temporary.open("wb") as file:
            np.save(file, array, allow_pickle=False)
    return [expanded(target) for target in paths]


def _save_npz(arrays: Mapping[str, NDArray[Any]], path: StrPath) -> Path:
    """`np.savez` takes names as keywords, so it would mistake a layer named `file` for its own argument."""
    for name in arrays:
        if zipfile.ZipInfo(name).filename != name or f"{name}.npy" in arrays:
            raise InvalidInput(f"numpy could not read {name!r} back from an .npz; save to .safetensors")
    with replacing(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return expanded(path)


def _save_safetensors(arrays: Mapping[str, NDArray[Any]], path: StrPath, metadata: dict[str, str]) -> Path:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    if "__metadata__" in arrays:
        raise InvalidInput("safetensors keeps the name '__metadata__' for itself; save to .npz")
    # safetensors writes an array's memory as it lies, whatever its strides.
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with replacing(path) as temporary:
        try:
            save_file(contiguous, temporary, metadata)
        except SafetensorError as error:
            raise OSError(0, printable(str(error))) from None
    return expanded(path)
