"""The parameter recipe on a file of several GB, with no architecture."""

import tempfile
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import layerscope as ls
from benchmarks import processes
from benchmarks.rows.stats import assert_close, torch_stats
from benchmarks.timing import note, race

_TENSORS, _SHAPE = 48, (4096, 4096)


def _load_and_measure(path: Path) -> dict:
    state = torch.load(path, mmap=True) if path.suffix == ".pth" else load_file(path)
    return {key: torch_stats(value) for key, value in state.items()}


def run() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        processes.layerscope("lenet", "--checkpoints", folder) as server,
        ls.connect(server.address) as scope,
    ):
        for name, save in {"large.safetensors": save_file, "large.pth": torch.save}.items():
            path, weights = Path(folder, name), torch.randn(_SHAPE)
            save({f"layer{index:02}.weight": weights + index for index in range(_TENSORS)}, path)
            ours, theirs = scope.checkpoint(name).parameters, partial(_load_and_measure, path)
            for process in (server, processes.THIS):
                process.reset_peak()
            before = server.megabytes(), processes.THIS.megabytes()
            assert_close(ours(), theirs())
            title = f"Stats of {name}: {path.stat().st_size / 1e9:.1f} GB, {_TENSORS} tensors"
            race(title, {"layerscope": ours, "torch, mapped, with histc": theirs}, 2, warm=False)
            note("peak memory added: layerscope", f"{server.megabytes() - before[0]:,.0f} MB")
            note("peak memory added: torch", f"{processes.THIS.megabytes() - before[1]:,.0f} MB")
            path.unlink()
