import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from torch import nn

import layerscope as ls
from layerscope.runs import writer
from tests.oracle import assert_stats
from tests.toys import chain

FORMAT_1 = Path(__file__).with_name("format-1")
"""An identity layer over `STORED`, in two shards, with a tensors, a stats and a top probe."""
STORED = np.arange(20, dtype=np.float32).reshape(5, 4) * [1, -1, 0, 0.5]

_ROWS = [3, -1, slice(None), slice(2, 9, 3), slice(None, None, -2), slice(4, 4), [9, 0, 0, 4], [], [[1, 2], [8, 3]]]


@pytest.mark.parametrize("layout", ["NCL", "LNC"])
def test_a_stored_tensor_is_indexed_as_an_array_is(serve, tmp_path, monkeypatch, layout):
    monkeypatch.setattr(writer, "SHARD_BYTES", 1)
    x, axis = np.random.default_rng(0).standard_normal((10, 3, 4)), layout.index("N")
    model = chain(same=nn.Identity())
    model.same.forward = lambda x: x.movedim(0, axis).bfloat16()
    net, probe = serve(model), ls.tensors(layout=layout)
    stored, whole = net.evaluate(x, probe, out=tmp_path, batch_size=3).tensor("same"), net.activations(x)["same"]
    assert (stored.shape, stored.dtype) == (whole.shape, whole.dtype)
    keys = [..., (..., 1), (None, 1), (1, ..., None)]
    for rows in (*_ROWS, np.arange(10) % 3 == 0):
        for other in (slice(None), 1, slice(None, None, -1), [2]):
            keys += [(other, rows)] if axis else [(rows, other), (rows, slice(None), other)]
    for key in keys:
        assert (stored[key].shape, stored[key].tobytes()) == (whole[key].shape, whole[key].tobytes()), key
    with pytest.raises(IndexError):
        stored.sample(10)


def test_a_run_of_format_1_still_opens():
    run = ls.open_run(FORMAT_1)
    run.verify()
    assert (run.ids, run.labels.tolist(), run.accuracy) == (["a", "b", "猫", "d", "e"], [3, 0, 0, 1, 0], 0.8)
    np.testing.assert_array_equal(run.tensor("same"), STORED)
    assert_stats(run.stats["same"], STORED)
    assert [hit.id for hit in run.top("same")[1]] == ["a", "b"]


def test_a_run_is_readable_without_layerscope():
    listed = json.loads((FORMAT_1 / "manifest.json").read_text())["files"]["shards"]
    shards = [json.loads(line) for line in (FORMAT_1 / listed["file"]).read_bytes()[: listed["bytes"]].splitlines()]
    for shard in shards:
        assert hashlib.sha256((FORMAT_1 / shard["file"]).read_bytes()).hexdigest() == shard["sha256"]
    arrays = [load_file(FORMAT_1 / shard["file"])["0/same"] for shard in shards]
    np.testing.assert_array_equal(np.concatenate(arrays), STORED)


def test_damage_is_found_and_only_where_it_is_read(tmp_path):
    folder = Path(shutil.copytree(FORMAT_1, tmp_path / "run"))
    shard = folder / "shards" / "000001.safetensors"
    shard.write_bytes(shard.read_bytes()[:-8] + bytes(8))
    stored = ls.open_run(folder).tensor("same")
    np.testing.assert_array_equal(stored[:3], STORED[:3])
    with pytest.raises(ls.InvalidInput, match="checksum"):
        stored[4]
    (folder / "manifest.json").write_text('{"format": 2}')
    with pytest.raises(ls.InvalidInput, match="upgrade"):
        ls.open_run(folder)
