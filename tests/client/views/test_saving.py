import csv
import json
from pathlib import Path, PureWindowsPath

import ml_dtypes
import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open
from safetensors.numpy import load_file

import layerscope as ls
from layerscope.views.files import replacing, safe_name
from tests.client.views.reading import HOSTILE

NAMES = [*HOSTILE, "a/b", "../x", "/etc/x", "..", "", "allow_pickle", "nul.txt", "@input"]


def results(values):
    return ls.Results(values, dict.fromkeys(values, "?"))


def load_npz(path):
    with np.load(path) as file:
        return dict(file)


@pytest.mark.parametrize(("suffix", "load"), [(".npz", load_npz), (".safetensors", load_file)])
def test_arrays_round_trip_under_any_name(tmp_path, suffix, load):
    base = np.arange(24).reshape(2, 3, 4)
    kinds = [base.T, base[:, ::2].astype(np.float16), np.array(1.5), np.empty((0, 3)), base > 5]
    arrays = {name: kinds[index % 5] for index, name in enumerate(NAMES)}
    (path,) = results(arrays).save(tmp_path / f"new/arrays{suffix}")
    loaded = load(path)
    (tmp_path / "plain").touch()
    assert path.stat().st_mode == (tmp_path / "plain").stat().st_mode
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name], array, strict=True)


def test_activations_as_safetensors_carry_their_layouts(net, x, tmp_path):
    (path,) = net.activations(x, "conv", dtype="bfloat16").save(tmp_path / "a.safetensors")
    with safe_open(path, "np") as file:
        assert file.get_tensor("conv").dtype == ml_dtypes.bfloat16
        assert json.loads(file.metadata()["layouts"]) == {"conv": "NCHW"}


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
@pytest.mark.parametrize("name", ["a.npz", "folder"])
def test_numpy_files_refuse_what_they_cannot_hold(tmp_path, dtype, name):
    arrays = results({"fine": np.ones(2), "odd": np.ones(2, dtype)})
    with pytest.raises(ls.InvalidInput, match=r"'odd'.*\.safetensors"):
        arrays.save(tmp_path / name)
    assert not list(tmp_path.iterdir())
    assert arrays.save(tmp_path / "a.safetensors")[0].read_bytes().endswith(arrays["odd"].tobytes())


def test_names_that_numpy_would_mix_up_are_refused(tmp_path):
    with pytest.raises(ls.InvalidInput, match="safetensors"):
        results({"a": np.ones(1), "a.npy": np.zeros(1)}).save(tmp_path / "a.npz")


def test_a_folder_keeps_order_and_every_name_inside(tmp_path):
    paths = results({name: np.array(index) for index, name in enumerate(NAMES)}).save(tmp_path / "out")
    assert paths == sorted(tmp_path.rglob("*.npy"))
    assert {path.parent for path in paths} == {tmp_path / "out"}
    assert len({path.name.casefold() for path in paths}) == len(NAMES)
    assert [np.load(path) for path in paths] == list(range(len(NAMES)))


@pytest.mark.parametrize("name", NAMES)
def test_a_safe_name_is_valid_on_windows(name):
    safe = safe_name(name)
    assert PureWindowsPath(safe).name == safe
    assert safe.isprintable()
    assert not set(safe) & set('<>:"/\\|?*')
    assert safe.split(".")[0].upper() not in ("", "CON", "NUL")


def test_grids_with_hostile_names_go_to_a_folder(scope, x, tmp_path):
    grids = scope.model("hostile").grids(x, width=300)
    paths = grids.save(tmp_path)
    assert paths == sorted(tmp_path.iterdir())
    assert [path.read_bytes() for path in paths] == [grid.data for grid in grids.values()]
    assert len({grid.data for grid in grids.values()}) == len(HOSTILE)
    assert paths[4].name == "04_слой.png"


@pytest.mark.parametrize(("name", "format"), [("a.png", "PNG"), ("a.JPG", "JPEG"), ("a.webp", "WEBP")])
def test_the_suffix_decides_the_format(net, x, tmp_path, name, format):
    for saved in (net.grids(x, "conv"), net.stats(x, "conv"), net.stats(x)):
        (path,) = saved.save(tmp_path / name)
        with Image.open(path) as image:
            assert (image.format, image.width) == (format, 1000)


def test_statistics_as_json_csv_and_a_folder(scope, tmp_path):
    stats = scope.model("hostile").stats(np.full((1, 3), np.nan, np.float32))
    document = json.loads(stats.save(tmp_path / "s.json")[0].read_bytes(), parse_constant=pytest.fail)
    assert list(document) == list(stats)
    assert (document["слой"]["nan"], document["слой"]["mean"]) == (3, None)
    assert json.loads(stats["слой"].save(tmp_path / "one.json").read_bytes()) == document["слой"]

    with stats.save(tmp_path / "s.csv")[0].open(encoding="utf-8", newline="") as file:
        rows = {row["name"]: row for row in csv.DictReader(file)}
    assert (rows["层一"]["shape"], rows["层一"]["nan"]) == ("1x3", "3")
    assert "'=1+1" in rows
    assert len(stats.save(f"{tmp_path}/v1.2/")) == len(HOSTILE)


def test_a_path_that_cannot_be_used_is_one_line(net, x, tmp_path):
    grids = net.grids(x, ["conv", "fc"])
    (tmp_path / "taken").write_text("mine")
    for name, words in [("a.png", "folder"), ("a.pdf", r"\.webp"), ("taken", "cannot write"), ("n" * 300, "too long")]:
        with pytest.raises(ls.InvalidInput, match=words) as caught:
            grids.save(tmp_path / name)
        assert "\n" not in str(caught.value)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_save_loses_nothing(tmp_path):
    def fill_the_disk(path: Path):
        with replacing(path) as temporary:
            temporary.write_text("half")
            raise OSError(28, "No space left on device")

    (tmp_path / "a.npz").write_text("earlier")
    with pytest.raises(ls.InvalidInput, match="No space left"):
        fill_the_disk(tmp_path / "a.npz")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_tilde_is_a_home_only_where_it_names_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("~draft.npy", "~/a.npy"):
        results({"a": np.ones(1)}).save(name)
    assert sorted(tmp_path.rglob("*.npy")) == [tmp_path / "home/a.npy", tmp_path / "~draft.npy"]
