"""`torch.load(weights_only=True)`, widened to the bookkeeping that training scripts save beside their weights.

None of those classes is imported or built: each name gets an inert stand-in, so the list adds no code that a file
could run, and a checkpoint opens without the library that wrote it.
"""

import pickle
import re
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import torch

from layerscope_models.checkpoints.file import CheckpointFile
from layerscope_models.errors import BadInput, TooLarge

SAVE_A_STATE_DICT = "Where you trust it, load it with its own code and save `model.state_dict()` alone."

_SKIPPED = {
    "argparse": "Namespace",
    "builtins": "bool bytes dict float frozenset int list object range slice str tuple",
    "datetime": "date datetime time timedelta timezone",
    "numpy": "dtype ndarray",
    "numpy._core.multiarray": "_reconstruct scalar",
    "numpy.core.multiarray": "_reconstruct scalar",
    "omegaconf.base": "ContainerMetadata Metadata",
    "omegaconf.dictconfig": "DictConfig",
    "omegaconf.listconfig": "ListConfig",
    "omegaconf.nodes": "AnyNode BooleanNode BytesNode FloatNode IntegerNode PathNode StringNode",
    "pathlib": "PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "pathlib._local": "PosixPath PurePosixPath PureWindowsPath WindowsPath",
    "torch.torch_version": "TorchVersion",
    "types": "SimpleNamespace",
    "typing": "Any",
}
_DICTS = {
    "collections": "defaultdict",
    "easydict": "EasyDict",
    "lightning.fabric.utilities.data": "AttributeDict",
    "lightning.pytorch.utilities.parsing": "AttributeDict",
    "lightning_fabric.utilities.data": "AttributeDict",
    "pytorch_lightning.utilities.parsing": "AttributeDict",
}

# torch keeps one safe list for the process. Ours is on it during one load at a time, and works for that thread alone.
_one_load = threading.Lock()
_thread = threading.local()


def _check_thread() -> None:
    if not getattr(_thread, "loading", False):
        raise pickle.UnpicklingError("Unsupported global: this class is not on the safe list.")


class Skipped:
    """Takes the place of a value that is no weight."""

    def __new__(cls, *_: object) -> "Skipped":
        _check_thread()
        return super().__new__(cls)

    def __setstate__(self, state: object) -> None:
        pass


class _Dict:
    """Becomes an OrderedDict, since torch's unpickler fills no other subclass of dict."""

    def __new__(cls, *_: object) -> Any:
        _check_thread()
        return OrderedDict()


def unpickle(file: CheckpointFile, *, mapped: bool, on_storage: Callable[[torch.UntypedStorage], None]) -> object:
    def keep_on_cpu(storage: Any, _device: str) -> Any:
        on_storage(storage)
        return storage

    with _one_load, warnings.catch_warnings(action="ignore"), torch.serialization.safe_globals(_stand_ins()):
        _thread.loading = True
        try:
            file.stream.seek(0)
            return torch.load(file.path if mapped else file.stream, keep_on_cpu, weights_only=True, mmap=mapped)
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise _explain(file, error) from error
        finally:
            _thread.loading = False


def _stand_ins() -> list[Any]:
    """Leaves alone the names that the surrounding program has put on the safe list itself."""
    taken = {
        entry[1] if isinstance(entry, tuple) else f"{entry.__module__}.{entry.__qualname__}"
        for entry in torch.serialization.get_safe_globals()
    }
    return [
        (stand_in, path)
        for stand_in, modules in ((Skipped, _SKIPPED), (_Dict, _DICTS))
        for module, names in modules.items()
        for name in names.split()
        if (path := f"{module}.{name}") not in taken
    ]


def _explain(file: CheckpointFile, error: Exception) -> BadInput:
    text = str(error)
    if file.stream.tell() == file.size and file.read(0, 1) == pickle.PROTO and "magic number" not in text:
        return file.damaged("it ends too early")  # Perhaps in the middle of a class's name.
    if isinstance(error, MemoryError) or "allocate memory" in text:
        return TooLarge(f"{file.name} is larger than the memory that torch can reserve. Convert it to safetensors.")
    if found := re.search(r"GLOBAL (\S{1,200})", text):
        return BadInput(
            f"{file.name} holds a pickled {found[1]!r}, and building that could run code. {SAVE_A_STATE_DICT}"
        )
    if "must be imported" in text:
        return BadInput(f"{file.name} holds distributed or nested tensors. Save whole, plain tensors instead.")
    if f"Unsupported operand {pickle.FRAME[0]}" in text:
        return BadInput(
            f"{file.name} uses pickle protocol 4 or later, which torch cannot read safely. "
            "Save it with `torch.save` and its default protocol."
        )
    if "Invalid magic number" in text:
        return BadInput(f"{file.name} is a pickle that `torch.save` did not write. Save the weights with `torch.save`.")
    return file.damaged("torch cannot read it")
