"""Reading checkpoints with no architecture. The oracle is the state dict that was saved."""

import argparse
import collections
import datetime
import io
import json
import os
import pickle
import random
import subprocess
import sys
import threading
import types
import warnings
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from layerscope_models.checkpoints import file, find_checkpoints, open_checkpoint, unpickling
from layerscope_models.checkpoints.safetensors_format import DTYPES
from layerscope_models.errors import BadInput, Missing

STATE = {"z.weight": torch.arange(12.0).reshape(3, 4), "z.bias": torch.tensor([1.0, -2, 3]), "a.steps": torch.tensor(7)}
OTHER = {key: value + 1 for key, value in STATE.items()}


@pytest.fixture(params=["read", "mapped"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(file, "MAP_FROM_BYTES", 1 if request.param == "mapped" else 1 << 30)


@pytest.fixture
def saved(tmp_path):
    def save(value, **options):
        torch.save(value, tmp_path / "best.pth", **options)
        return tmp_path / "best.pth"

    return save


def read(path, root=None):
    with open_checkpoint(path, root) as checkpoint:
        keys = checkpoint.keys()
        return {key: checkpoint.tensor(key) for key in keys}, checkpoint.description


def assert_holds(path, expected, description=None, root=None):
    tensors, described = read(path, root)
    torch.testing.assert_close(tensors, dict(expected), rtol=0, atol=0)
    assert description in (None, described)


def refusal(path, root=None):
    with pytest.raises(BadInput) as caught:
        read(path, root)
    message = str(caught.value)
    assert message.isprintable() and str(path.absolute().parent) not in message
    return message


def prefixed(prefix, state=STATE):
    return {prefix + key: value for key, value in state.items()}


def shard(folder, suffix="safetensors"):
    folder.mkdir(parents=True, exist_ok=True)
    weight_map = {key: f"model-{number}-of-3.{suffix}" for number, key in enumerate(STATE, 1)}
    for key, name in weight_map.items():
        (save_file if suffix == "safetensors" else torch.save)({key: STATE[key]}, folder / name)
    index = folder / f"model.{suffix}.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": weight_map}, sort_keys=True))
    return index


def repack(path, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in records.items():
            archive.writestr(name, change(name, data))


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module."])
def test_wrapper_prefixes_go_and_the_order_stays(saved, prefix):
    tensors, description = read(saved(prefixed(prefix)))
    assert (list(tensors), description) == (list(STATE), "best.pth")


@pytest.mark.parametrize(
    ("keys", "plain"),
    [
        (["a._orig_mod.w", "b.w"], ["a.w", "b.w"]),
        (["module.w", "head.w"], ["module.w", "head.w"]),
        (["_orig_mod.w", "w"], ["_orig_mod.w", "w"]),
    ],
)
def test_prefixes_go_only_where_that_is_unambiguous(saved, keys, plain):
    assert list(read(saved(dict.fromkeys(keys, torch.ones(1))))[0]) == plain


@pytest.mark.parametrize("key", ["state_dict", "model", "model_state_dict", "net", "my_classifier"])
@pytest.mark.parametrize("zipped", [True, False])
def test_weights_are_found_among_bookkeeping(saved, key, zipped):
    layer = nn.Linear(2, 2)
    optimiser = torch.optim.Adam(layer.parameters())
    layer(torch.ones(2)).sum().backward()
    optimiser.step()
    bookkeeping = {
        "opt": optimiser.state_dict(),
        "epoch": np.int64(3),
        "loss": np.float32(0.5),
        "best": torch.tensor(0.9),
        "rng": {"torch": torch.get_rng_state(), "numpy": np.random.get_state(), "python": random.getstate()},
        "args": argparse.Namespace(lr=0.1, out=Path("runs"), device=torch.device("cpu")),
        "history": collections.defaultdict(list, loss=[1.0]),
        "when": datetime.datetime(2024, 1, 1, tzinfo=datetime.UTC),
        "version": torch.__version__,
    }
    path = saved({**bookkeeping, key: collections.OrderedDict(STATE)}, _use_new_zipfile_serialization=zipped)
    assert_holds(path, STATE, f"best.pth (under {key!r})")


def test_a_lightning_checkpoint_opens_without_lightning(saved, monkeypatch):
    name = "lightning.fabric.utilities.data"
    hyper_parameters = type("AttributeDict", (dict,), {"__module__": name})
    with monkeypatch.context() as patch:
        for module in ("lightning", name):
            patch.setitem(sys.modules, module, types.SimpleNamespace(AttributeDict=hyper_parameters))
        callbacks = {"ModelCheckpoint": {"best_model_score": torch.tensor(0.1)}}
        state = prefixed("model.")
        path = saved({"state_dict": state, "callbacks": callbacks, "hyper_parameters": hyper_parameters(lr=1, n=2)})
    assert_holds(path, state, "best.pth (under 'state_dict')")


@pytest.mark.parametrize(
    ("value", "expected", "note"),
    [
        ({"model_ema": OTHER, "model": STATE}, STATE, " (under 'model', not 'model_ema')"),
        ({"G_ema": OTHER, "G": STATE}, STATE, " (under 'G', not 'G_ema')"),
        ({"params_ema": STATE}, STATE, " (under 'params_ema')"),
        ({"model": {"state_dict": STATE}}, STATE, " (under 'model/state_dict')"),
        ({"G": prefixed("module."), "D": OTHER}, prefixed("G.") | prefixed("D.", OTHER), ""),
        ([STATE, {"state": {0: OTHER}, "param_groups": []}], STATE, " (under '0')"),
        (STATE["z.bias"], {"tensor": STATE["z.bias"]}, ""),
        ({**STATE, "note": "text", "none": None, "meta": torch.empty(1, device="meta")}, STATE, ""),
    ],
)
def test_the_choice_of_weights_is_stated(saved, value, expected, note):
    assert_holds(saved(value), expected, "best.pth" + note)


def test_a_dict_that_holds_itself(saved):
    value = {"model": STATE}
    value |= {f"again{number}": value for number in range(200)}
    assert_holds(saved(value), STATE)


@pytest.mark.parametrize("zipped", [True, False])
def test_saved_on_cuda(saved, monkeypatch, zipped):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:7")
        path = saved(STATE, _use_new_zipfile_serialization=zipped)
    assert b"cuda:7" in path.read_bytes()
    assert_holds(path, STATE)


@pytest.mark.parametrize("save", [save_file, torch.save])
@pytest.mark.parametrize("name", ["w.pth", "w.safetensors"])
def test_every_dtype_keeps_its_bits_whatever_the_file_is_called(tmp_path, either_way, save, name):
    state = {key: (torch.arange(48, dtype=torch.uint8) % 2).view(dtype).view(2, -1) for key, dtype in DTYPES.items()}
    save(state, tmp_path / name)
    tensors, _ = read(tmp_path / name)
    assert tensors.keys() == state.keys()
    for key, tensor in tensors.items():
        assert tensor.dtype == state[key].dtype and torch.equal(tensor.view(torch.uint8), state[key].view(torch.uint8))


def test_views_ties_and_odd_shapes(saved, either_way):
    flat = torch.randn(5000)
    state = {
        "empty": torch.empty(0, 3),
        "slice": flat[1001:4001].view(30, 100)[3:, ::7].T,
        "last": flat[-1],
        "tied": flat,
        "expanded": flat[7:10].expand(4, 3),
        "conjugate": torch.tensor([1 + 2j]).conj(),
        "parameter": nn.Parameter(torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last)),
    }
    assert_holds(saved(state), state)


@pytest.mark.parametrize("zipped", [True, False])
def test_changing_a_tensor_changes_nothing_else(saved, either_way, zipped):
    with open_checkpoint(saved(STATE, _use_new_zipfile_serialization=zipped)) as checkpoint:
        checkpoint.tensor("z.bias").zero_()
        assert torch.equal(checkpoint.tensor("z.bias"), STATE["z.bias"])


def test_quantised_and_sparse_entries_come_out_plain(saved, either_way):
    values = torch.randn(3, 4)
    with warnings.catch_warnings(action="ignore"):
        whole = torch.quantize_per_tensor(values, 0.1, 3, torch.quint8)
        rows = torch.quantize_per_channel(values, torch.tensor([0.1, 0.2, 0.3]), torch.zeros(3).long(), 0, torch.qint8)
        packed = {"fc._packed_params.dtype": torch.qint8, "fc._packed_params._packed_params": (rows, values[:, 0])}
        path = saved({"whole": whole, "coo": values.to_sparse(), "csr": values.to_sparse_csr(), **packed})
    expected = {"whole": whole.dequantize(), "fc.weight": rows.dequantize(), "fc.bias": values[:, 0]}
    assert_holds(path, {"coo": values, "csr": values, **expected})


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_an_archive_that_was_zipped_again(saved, either_way, compression):
    path = saved(STATE)
    repack(path, compression=compression)
    assert_holds(path, STATE)


def test_a_big_endian_archive(saved):
    path = saved({"w": torch.from_numpy(np.arange(4, dtype="f4").byteswap())})
    repack(path, lambda name, data: b"big" if name.endswith("byteorder") else data)
    assert_holds(path, {"w": torch.arange(4.0)})


def test_a_pickled_model_is_refused_by_name(saved):
    message = refusal(saved(nn.Linear(2, 2)))
    assert "torch.nn.modules.linear.Linear" in message and "state_dict()" in message


@pytest.mark.parametrize("zipped", [True, False])
def test_no_code_runs(saved, tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "made"),)

    assert "os.makedirs" in refusal(saved({"model": STATE, "x": MakesAFolder()}, _use_new_zipfile_serialization=zipped))
    assert not (tmp_path / "made").exists()


def test_the_safe_list_is_left_as_it_was_found(saved):
    path = saved({"model": STATE, "args": argparse.Namespace(out=Path("x"))})
    with torch.serialization.safe_globals([argparse.Namespace]):
        before = set(torch.serialization.get_safe_globals())
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda _: assert_holds(path, STATE), range(32)))
        assert set(torch.serialization.get_safe_globals()) == before


def test_another_threads_load_is_not_widened(saved):
    path = saved({"model": STATE, "args": argparse.Namespace()})
    outcomes = []

    def load():
        try:
            outcomes.append(torch.load(path, weights_only=True))
        except pickle.UnpicklingError:
            outcomes.append("refused")

    def meanwhile(_storage):
        thread = threading.Thread(target=load)
        thread.start()
        thread.join()

    opened = file.CheckpointFile(path, path.name)
    unpickling.unpickle(opened, mapped=True, on_storage=meanwhile)
    opened.close()
    assert outcomes == ["refused"] * len(STATE)


def written(write):
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        write(buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: b"", "is empty"),
        (lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "git lfs pull"),
        (lambda: b"\n<!DOCTYPE html><title>404</title>", "web page"),
        (lambda: b'{"error": "not found"}', "no index"),
        (lambda: b"Entry not found", "no checkpoint"),
        (lambda: pickle.dumps({"a": 1}, protocol=2), "`torch.save` did not write"),
        (lambda: written(lambda to: np.savez(to, a=np.ones(2))), "`torch.save` did not write"),
        (lambda: written(lambda to: torch.save(STATE, to, pickle_protocol=4)), "protocol 4"),
        (lambda: written(lambda to: torch.save({"epoch": 3}, to)), "no weights"),
        (lambda: written(lambda to: torch.jit.save(torch.jit.script(nn.Linear(1, 1)), to)), "TorchScript"),
    ],
)
def test_files_that_are_something_else(tmp_path, content, cause):
    (tmp_path / "w.pth").write_bytes(content())
    assert cause in refusal(tmp_path / "w.pth")


SAVERS = [save_file, torch.save, lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False)]


@pytest.mark.parametrize("save", SAVERS)
def test_a_file_cut_anywhere(tmp_path, save):
    path = tmp_path / "w.bin"
    save(STATE, path)
    whole = path.read_bytes()
    for size in [*range(9, len(whole), 23), len(whole) - 1]:
        path.write_bytes(whole[:size])
        assert "truncated" in refusal(path), size


def test_a_file_that_is_saved_over_while_open(saved):
    with open_checkpoint(saved(STATE)) as checkpoint:
        saved({"w": torch.ones(1)})
        with pytest.raises(BadInput, match="changed while"):
            checkpoint.tensor("z.weight")


def test_an_unknown_key_and_an_unknown_file(saved, tmp_path):
    with open_checkpoint(saved(STATE)) as checkpoint, pytest.raises(Missing, match=r"no key 'z'.*'z.weight'"):
        checkpoint.tensor("z")
    assert "no file" in refusal(tmp_path / "a\nb.pth")
    assert "no file name" in refusal(tmp_path / "a\0b.pth")


@pytest.mark.parametrize("suffix", ["safetensors", "bin"])
def test_shards(tmp_path, suffix):
    index = shard(tmp_path / "big", suffix)
    assert_holds(index, STATE, f"{index.name} (3 shards)")
    assert list(read(index.parent)[0]) == list(STATE)
    (index.parent / f"model-2-of-3.{suffix}").replace(index.parent / f"model-3-of-3.{suffix}")
    assert f"model-2-of-3.{suffix} (a shard of {index.name}) is missing" in refusal(index)
    torch.save({"other": torch.ones(1)}, index.parent / f"model-2-of-3.{suffix}")
    assert "lacks 'z.bias'" in refusal(index)


def test_shards_as_the_hub_cache_links_them(tmp_path):
    index = shard(tmp_path / "snapshot")
    for number, path in enumerate(list(index.parent.iterdir())):
        path.symlink_to(path.rename(tmp_path / f"blob{number}"))
    assert_holds(index, STATE, root=tmp_path)


def test_nothing_outside_the_root_is_opened_or_listed(saved, tmp_path):
    outside, root = saved(STATE), tmp_path / "root"
    index = shard(root / "big")
    (root / "link.pth").symlink_to(outside)
    (root / "up").symlink_to(tmp_path)
    for path in ("../best.pth", "../absent.pth", outside, "link.pth", "up/best.pth", "up"):
        assert "outside the checkpoint folder" in refusal(root / path, root)
    assert [path for path, _ in find_checkpoints(root)] == [index.relative_to(root)]
    for name in ("../../best.pth", str(outside), "../link.pth"):
        index.write_text(json.dumps({"weight_map": {"z.bias": name}}))
        assert "outside the checkpoint folder" in refusal(index, root)
        assert dict(find_checkpoints(root))[index.relative_to(root)] == 0


def test_listing(saved, tmp_path):
    index = shard(tmp_path / "run 3")
    shards = sum(path.stat().st_size for path in index.parent.glob("*.safetensors"))
    size = saved(STATE).stat().st_size
    for name in ("notes.txt", "._best.pth"):
        (tmp_path / name).write_text("x")
    (tmp_path / "loop.pth").symlink_to("loop.pth")
    assert find_checkpoints(tmp_path) == [(Path("best.pth"), size), (Path("run 3", index.name), shards)]
    assert_holds(Path("run 3"), STATE, f"run 3/{index.name} (3 shards)", root=tmp_path)


WALK = """
import re, sys
from pathlib import Path
from layerscope_models.checkpoints import open_checkpoint
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) >> 10
before = peak()
for path in sys.argv[1:]:
    with open_checkpoint(Path(path)) as checkpoint:
        print(sum(int(checkpoint.tensor(key).max()) for key in checkpoint.keys()))
print(peak() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_near_the_largest_tensor(tmp_path):
    mebibytes = [32, 8, 8] * 5
    state = {str(number): torch.full((size << 18,), float(number)) for number, size in enumerate(mebibytes)}
    paths = [tmp_path / "w.pth", tmp_path / "w.safetensors"]
    torch.save(state, paths[0])
    save_file(state, paths[1])
    *sums, growth = subprocess.check_output([sys.executable, "-c", WALK, *paths], text=True).split()
    for path in paths:
        path.unlink()
    assert sums == [str(sum(range(15)))] * 2 and int(growth) < sum(mebibytes) / 2
