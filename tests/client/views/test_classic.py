import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.utils import make_grid

import layerscope as ls
from tests.client.views.reading import cells, crops


def torchvision_grid(maps, columns=8):
    grid = make_grid(torch.as_tensor(maps)[:, None], normalize=True, scale_each=True, nrow=columns, padding=2)
    return grid[0].numpy() * 255


def assert_within_a_level(grid, expected):
    assert grid.image.mode == "L"
    assert np.asarray(grid.image).shape == expected.shape
    assert np.abs(np.asarray(grid.image) - expected.round()).max() <= 1


def test_make_grid_of_a_layer_equals_torchvision(net, module, x):
    grid = net.grids(x, "conv", style="make_grid")["conv"]
    assert grid.image.size == (182, 32)
    assert_within_a_level(grid, torchvision_grid(module.conv(torch.from_numpy(x))[0].detach()))


@pytest.mark.parametrize("shape", [(1, 9, 5), (8, 4, 4), (13, 7, 9), (512, 7, 7), (20, 1, 1), (2, 300, 300)])
@pytest.mark.parametrize("size", [1, 1e-6, 1e30])
def test_make_grid_equals_torchvision(scope, random, shape, size):
    maps = random.standard_normal(shape, np.float32) * np.float32(size)
    maps[1:2] = 3
    assert_within_a_level(scope.render(maps, layout="CHW", style="make_grid"), torchvision_grid(maps))


def test_make_grid_as_jpeg(scope):
    maps = np.broadcast_to(np.arange(28, dtype=np.float32), (6, 28, 28)).copy()
    grid = scope.render(maps, layout="CHW", style="make_grid", format="jpeg")
    assert grid.data.startswith(b"\xff\xd8")
    assert np.abs(np.asarray(grid.image) - torchvision_grid(maps)).mean() < 4


@pytest.mark.parametrize(("picked", "count", "columns"), [(slice(None), 50, 8), (slice(9), 9, 3)])
def test_square_is_near_square(scope, random, picked, count, columns):
    maps = random.standard_normal((50, 6, 6), np.float32)
    grid = scope.render(maps, layout="CHW", style="square", channels=picked)
    assert_within_a_level(grid, torchvision_grid(maps[:count], columns))


def test_standardized_maps_ten_channels_to_mean_128_and_std_64(scope, random):
    maps = random.standard_normal((12, 9, 9)) * 0.01 + 1e4
    maps[3] = 0.1
    tiles = crops(scope.render(maps, layout="CHW", style="standardized"))
    assert len(tiles) == 10
    for channel, tile in enumerate(tiles):
        plane = maps[channel]
        expected = 128.0 if channel == 3 else np.clip((plane - plane.mean()) / plane.std() * 64 + 128, 0, 255)
        assert np.abs(tile - expected).max() <= 0.51


def test_standardized_saves_a_file_a_channel_and_a_contact_sheet(net, x, tmp_path):
    grids = net.grids(x, ["@input", "conv", "wide"], style="standardized")
    *channels, sheet = grids.save(tmp_path)
    assert len(channels) == 3 + 6 + 10
    assert channels[3].name.split("_")[1:] == ["01", "conv", "c0.png"]
    with Image.open(channels[3]) as image:
        assert np.array_equal(image, crops(grids["conv"])[0])
    with Image.open(sheet) as image:
        drawn = np.asarray(image)[..., 0] != 255
    # Below the heading and right of the names, the sheet has rows of 3, 6 and 10 tiles.
    middles = drawn[-14 - 3 * 80 + 43 :: 80, 184:][:3]
    assert [round(row.sum() / 77) for row in middles] == [3, 6, 10]

    assert not set(grids.save(tmp_path)) & {*channels, sheet}


@pytest.mark.parametrize("style", ["make_grid", "square", "standardized"])
def test_a_linear_output_is_folded(net, module, x, style):
    grid = net.grids(x, "fc", style=style)["fc"]
    assert min(grid.image.size) >= 128
    drawn = cells(np.asarray(grid.image), 11, 11).reshape(-1)[:120]
    assert np.corrcoef(drawn, module(torch.from_numpy(x))[0].detach())[0, 1] > 0.98


@pytest.mark.parametrize("style", ["default", "make_grid", "square", "standardized", "pca"])
def test_drawing_changes_no_activation(net, x, style):
    with net.inspect(x, ls.grids(["conv", "wide"], style=style), ls.tensors("fc")) as results:
        after = {result.name: result.value for result in results}["fc"]
    assert np.array_equal(after, net.activations(x, "fc")["fc"])


def test_a_nan_leaves_the_rest_of_a_classic_tile_alone(scope):
    maps = np.arange(32, dtype=np.float32).reshape(2, 4, 4)
    clean = crops(scope.render(maps, layout="CHW", style="make_grid"))
    maps[0, 1, 1] = np.nan
    clean[0] = np.where(np.isnan(maps[0]), 0, clean[0])
    assert np.array_equal(crops(scope.render(maps, layout="CHW", style="make_grid")), clean)


LARGE = (3, 37, 23, 31)  # Enough values, in one sample, to be drawn by the compiled loop.


@pytest.mark.parametrize("size", [1, 1e-6, 1e28, 1e37])
def test_large_maps_equal_torchvision(scope, random, size):
    maps = (random.standard_normal(LARGE, np.float32) - 1) * np.float32(size)
    maps[0, 1], maps[0, 2] = maps[0, 1, 0, 0], -np.abs(maps[0, 2])
    grid = scope.render(maps, layout="NCHW", style="make_grid")
    assert_within_a_level(grid, torchvision_grid(maps[0]))
    assert [(tile.low, tile.high) for tile in grid.tiles] == [(plane.min(), plane.max()) for plane in maps[0]]
    assert np.flatnonzero(grid.dead).tolist() == [1]


@pytest.mark.parametrize("odd", [0, np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize(
    "options",
    [
        {"style": "make_grid", "format": "jpeg"},
        {"style": "square", "samples": [2, 0], "channels": slice(None, None, -2)},
        {"style": "make_grid", "columns": 5, "sort": "max"},
    ],
)
def test_the_compiled_loop_changes_nothing(scope, random, monkeypatch, options, odd):
    maps = random.standard_normal(LARGE, np.float32)
    maps[0, 36, 22, 30] = odd
    quick = scope.render(maps, layout="NCHW", **options)
    monkeypatch.setattr("layerscope.views.layer.one_pass.start_grid", lambda *_: None)
    np.testing.assert_equal(vars(quick), vars(scope.render(maps, layout="NCHW", **options)))


def test_a_layer_is_drawn_before_the_next_changes_it_in_place(module, serve, random):
    x = random.standard_normal((1, 3, 64, 64), np.float32)
    grid = serve(module[:2]).grids(x, "conv", style="make_grid")["conv"]
    assert_within_a_level(grid, torchvision_grid(module.conv(torch.from_numpy(x))[0].detach()))
