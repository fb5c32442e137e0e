"""A model's input, from the files and flags of a command line."""

import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

import layerscope as ls
from layerscope.cli.terminal import note
from layerscope.cli.wav import read_wav
from layerscope.evaluation.listing import IMAGE_SUFFIXES, is_clutter
from layerscope.views.files import expanded
from layerscope.views.text import count_text


@dataclass(frozen=True)
class Samples:
    """Inputs that can be sent together or a few at a time."""

    items: Sequence[Any]
    join: Callable[[Sequence[Any]], Any]
    names: Sequence[str] = ()
    """One for each item. Empty where the one item is a whole batch, whose samples have only numbers."""

    @property
    def value(self) -> Any:
        return self.join(self.items)

    def batches(self, size: int) -> Iterator["Samples"]:
        for start in range(0, len(self.items), size):
            yield Samples(self.items[start : start + size], self.join, self.names[start : start + size])


@dataclass(frozen=True)
class Inputs:
    files: Annotated[
        list[Path] | None,
        Argument(metavar="INPUT", help="Images, folders of them, .wav files, or a .npy or .npz."),
    ] = None
    text: Annotated[list[str] | None, Option(metavar="PROMPT", help="A prompt, in place of files. Repeatable.")] = None
    rate: Annotated[int | None, Option(metavar="HZ", help="Read each .npy as a waveform at this rate.")] = None
    pixels: Annotated[bool, Option("--pixels", help="Read each .npy as an H×W×C image, to be preprocessed.")] = False

    @property
    def given(self) -> bool:
        return bool(self.files or self.text or self.pixels) or self.rate is not None

    def read(self) -> Samples:
        if self.text:
            if self.files or self.pixels or self.rate is not None:
                raise ls.InvalidInput("--text goes with no other input; quote each prompt, after a --text of its own")
            if any("\ud800" <= character <= "\udfff" for prompt in self.text for character in prompt):
                raise ls.InvalidInput("a --text prompt is not UTF-8; convert it, or set a UTF-8 locale")
            return Samples(self.text, ls.text, self.text)
        if not self.files:
            raise ls.InvalidInput("there is no input; give images, a folder, a .wav, .npy or .npz file, or --text")
        files = [file for path in self.files for file in _files(expanded(path))]
        kinds = {_kind(file) for file in files}
        if len(kinds) > 1:
            raise ls.InvalidInput(f"the inputs mix {' and '.join(sorted(kinds))} files; give one kind at a time")
        return self._samples(files, kinds.pop())

    def _samples(self, files: list[Path], kind: str) -> Samples:
        names = list(map(str, files))
        if (self.pixels and kind != ".npy") or (
            self.rate is not None and (self.pixels or kind not in (".npy", ".wav"))
        ):
            raise ls.InvalidInput("--pixels and --rate each say what a .npy holds; give one of them, with a .npy")
        if kind == "image":
            return Samples(files, list, names)
        if kind == ".wav":
            waveforms, rates = zip(*map(read_wav, files), strict=True)
            if len(distinct := {*rates, self.rate} - {None}) > 1:
                listed = " and ".join(sorted(map(str, distinct)))
                raise ls.InvalidInput(f"the sample rates differ ({listed}); give files of one rate, without --rate")
            return Samples(waveforms, lambda items: ls.audio(list(items), rate=rates[0]), names)
        arrays = [_load(file) for file in files]
        if (rate := self.rate) is not None:
            if not 0 < rate < 2**31:
                raise ls.InvalidInput(f"--rate {rate} is out of range; give samples a second, such as 16000")
            return Samples(arrays, lambda items: ls.audio(list(items), rate=rate), names)
        if self.pixels:
            single = all(np.ndim(array) < 4 for array in arrays)
            return Samples(arrays, lambda items: list(map(ls.image, items)), names if single else ())
        if len(arrays) > 1:
            raise ls.InvalidInput(
                "one array file is a whole batch; stack the samples, or put the arguments in one .npz"
            )
        return Samples(arrays, lambda items: items[0])


def _kind(file: Path) -> str:
    return file.suffix.lower() if file.suffix.lower() in (".npy", ".npz", ".wav") else "image"


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise ls.NotFound(f"there is no file or folder {str(path)!r}; check the path, or give a prompt with --text")
    if not path.is_dir():
        return [path]
    entries = [each for each in sorted(path.iterdir()) if not is_clutter(each.name)]
    for suffixes in (IMAGE_SUFFIXES, [".wav"]):
        if found := [each for each in entries if each.suffix.lower() in suffixes and not each.is_dir()]:
            if others := sorted(set(entries) - set(found)):
                note(f"Skipped {count_text(len(others), 'other item')} in {path}, such as {others[0].name}")
            return found
    raise ls.NotFound(f"the folder {str(path)!r} holds no images or .wav files; name the folders or files that do")


def _load(file: Path) -> Any:
    """An array, or of an .npz, keywords or the positional arguments that `np.savez` names arr_0, arr_1 and so on."""
    try:
        with file.open("rb") as stream:
            loaded = np.load(stream, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            arrays = dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise ls.InvalidInput(
            f"{str(file)!r} is damaged or holds pickled objects, which are never loaded; save plain arrays with numpy"
        ) from None
    except MemoryError:
        raise ls.LimitExceeded(f"{str(file)!r} is damaged or too large for memory; save a smaller batch") from None
    if strays := [key for key, value in arrays.items() if not isinstance(value, np.ndarray)]:
        raise ls.InvalidInput(f"{strays[0]!r} in {str(file)!r} is no array; write the file with np.savez")
    positions = [f"arr_{index}" for index in range(len(arrays))]
    if not arrays or ("arr_0" in arrays and set(positions) != set(arrays)):
        raise ls.InvalidInput(f"{str(file)!r} is empty, or mixes arr_0 with names; save its arrays all one way")
    return tuple(arrays[key] for key in positions) if "arr_0" in arrays else arrays
