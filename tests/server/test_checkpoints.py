import copy

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import layerscope as ls
from layerscope._seam import serve as start_server
from tests.oracle import assert_same, assert_stats
from tests.toys import small_cnn


@pytest.fixture
def state():
    return small_cnn().state_dict()


@pytest.fixture
def remote(tmp_path, state):
    """A server on loopback that offers `runs`, beside a folder that it does not."""
    (tmp_path / "runs/run3").mkdir(parents=True)
    torch.save({"epoch": 2, "state_dict": state}, tmp_path / "runs/run3/epoch2.pth")
    save_file(state, tmp_path / "secret.safetensors")
    (tmp_path / "runs/link.safetensors").symlink_to(tmp_path / "secret.safetensors")
    server = start_server([], listen="127.0.0.1:0", checkpoints=[tmp_path / "runs"])
    with ls.connect(server.address) as scope:
        yield scope
    server.stop()


def test_the_parameter_recipe_needs_no_architecture(remote, state):
    assert [each.path for each in remote.checkpoints()] == ["run3/epoch2.pth"]
    checkpoint = remote.checkpoint("run3/epoch2.pth")
    got = checkpoint.parameters()
    assert list(got) == [key for key in state if "num_batches_tracked" not in key]
    for key, stats in got.items():
        assert_stats(stats, state[key].numpy())
    assert "on the server" in got.origin.source and "state_dict" in got.origin.weights
    assert_same(checkpoint.parameters(ls.tensors("fc")), {key: state[key].numpy() for key in ("fc.weight", "fc.bias")})
    assert len(checkpoint.parameters(ls.grids("stem.weight"))["stem.weight"].tiles) == 4


def test_a_remote_client_reads_only_under_the_named_folders(remote, tmp_path):
    for path in ("../secret.safetensors", tmp_path / "secret.safetensors", "link.safetensors", "absent.pth"):
        with pytest.raises(ls.NotFound, match=r"nearest: run3/epoch2\.pth"):
            remote.checkpoint(path).parameters()


def test_a_server_with_no_folders_reads_nothing(served, tmp_path, state):
    torch.save(state, tmp_path / "mine.pth")
    with ls.connect(served) as scope, pytest.raises(ls.NotFound, match="--checkpoints DIR"):
        scope.checkpoint(tmp_path / "mine.pth").parameters()


def test_diff(tmp_path):
    model = small_cnn()
    before, after = model.state_dict(), copy.deepcopy(model.state_dict())
    after["stem.weight"] += torch.randn_like(after["stem.weight"])
    after["body.0.bn.bias"] += 1
    after["fc.weight"], after["extra"] = torch.ones(2, 4), torch.ones(1)
    after["fc.bias"][0] = torch.nan
    del after["stem.bias"]
    torch.save({f"module.{key}": value for key, value in after.items()}, tmp_path / "after.pth")
    with ls.embedded({"net": model}) as scope:
        diff = scope.model("net").diff(scope.checkpoint(tmp_path / "after.pth"))
    assert "your file" in diff.after.source
    assert {name: change.status for name, change in diff.items() if change.status != "unchanged"} == {
        "stem.weight": "changed",
        "stem.bias": "missing",
        "body.0.bn.bias": "changed",
        "fc.weight": "reshaped",
        "fc.bias": "non-finite",
        "extra": "added",
    }
    a, b = (side["stem.weight"].double().numpy().ravel() for side in (before, after))
    assert diff["stem.weight"].relative == pytest.approx(np.linalg.norm(b - a) / np.linalg.norm(a))
    assert diff["stem.weight"].cosine == pytest.approx(a @ b / np.linalg.norm(a) / np.linalg.norm(b))
    assert (diff["body.0.bn.bias"].relative, diff["body.0.bn.bias"].cosine) == (np.inf, None)
