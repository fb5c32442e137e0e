import io

import numpy as np
import pytest
from PIL import Image
from torchvision.models import VisionTransformer

import layerscope as ls
from layerscope.views import styles
from layerscope.views.raster import lettering
from layerscope.views.subject import Patches, Subject
from tests.client.views.reading import DEAD, INF, NAN, cells, crops, has, says, shares, states
from tests.models import tiny


def read(grid, rows, columns, cmap):
    return np.array([shares(cells(crop, rows, columns), cmap) for crop in crops(grid)])


def test_signed_values_share_one_scale_about_zero(scope, random):
    maps = random.uniform(-1, 2, (6, 5, 7))
    grid = scope.render(maps, layout="CHW")
    assert np.abs(read(grid, 5, 7, "RdBu_r") - (maps / maps.max() + 1) / 2).max() < 0.02
    assert grid.tile_height / 5 == grid.tile_width / 7 == grid.tile_width // 7
    assert [(tile.low, tile.high) for tile in grid.tiles] == [(plane.min(), plane.max()) for plane in maps]
    assert says(grid, f"{maps.max():.3g}")


def test_other_values_are_sequential(scope, random):
    maps = random.uniform(0, 5, (6, 5, 7)) + 1e4
    expected = (maps - maps.min()) / np.ptp(maps)
    assert np.abs(read(scope.render(maps, layout="CHW"), 5, 7, "magma") - expected).max() < 0.02


@pytest.mark.parametrize(("signed", "cmap"), [(False, "magma"), (True, "RdBu_r")])
def test_a_mostly_faint_layer_gets_a_stated_square_root_scale(scope, random, signed, cmap):
    maps = random.uniform(-0.05 * signed, 0.05, (4, 6, 6))
    maps[0], maps[0, 0, 0] = 1, 0
    grid = scope.render(maps, layout="CHW")
    roots = np.sign(maps) * np.sqrt(np.abs(maps))
    assert np.abs(read(grid, 6, 6, cmap) - ((roots + 1) / 2 if signed else roots)).max() < 0.02
    assert states(grid, "Square-root scale")


def test_scale_options(scope, random):
    maps = random.uniform(0, 1, (3, 4, 4)) * [[[1]], [[10]], [[100]]]
    own = (maps - maps.min((1, 2), keepdims=True)) / np.ptp(maps, (1, 2), keepdims=True)
    assert np.abs(read(scope.render(maps, layout="CHW", scale="channel"), 4, 4, "magma") - own).max() < 0.02
    fixed = scope.render(maps, layout="CHW", scale=(0, 10), cmap="viridis_r")
    assert np.abs(read(fixed, 4, 4, "viridis_r") - (maps / 10).clip(0, 1)).max() < 0.02
    assert states(fixed, "Clipped at the fixed range")


def test_the_title_and_the_channel_numbers(net, x):
    grid = net.grids(x, "wide", channels=[12, 5], columns=1, width=400)["wide"]
    assert says(grid, "wide", lettering.TITLE)
    assert says(grid, "Conv2d · 2×13×7×7", lettering.BODY, muted=True)
    assert says(grid, "12", muted=True)
    assert ([tile.channel for tile in grid.tiles], grid.columns, grid.width) == ([12, 5], 1, 400)


@pytest.mark.parametrize("scale", ["layer", "channel"])
def test_a_dead_channel_is_marked_and_not_stretched(scope, random, scale):
    maps = random.standard_normal((4, 8, 8))
    maps[2] *= 1e-8 / np.ptp(maps[2])
    grid = scope.render(maps, layout="CHW", scale=scale)
    assert [has(crop, DEAD).mean() > 0.9 for crop in crops(grid)] == [False, False, True, False]
    assert grid.dead.tolist() == [False, False, True, False]
    assert states(grid, "1 of 4 channels dead")


def test_nans_are_marked_and_the_rest_is_unaffected(scope, random):
    maps = random.uniform(-1, 1, (4, 8, 8))
    maps[1, 2, 3:6] = 0
    clean = np.array([cells(crop, 8, 8) for crop in crops(scope.render(maps, layout="CHW"))])
    maps[1, 2, 3:6] = np.nan, np.nan, -np.inf
    grid = scope.render(maps, layout="CHW")
    clean[1, 2, 3:6] = NAN, NAN, INF
    assert np.array_equal([cells(crop, 8, 8) for crop in crops(grid)], clean)
    assert states(grid, "2 NaN")
    assert states(grid, "1 Inf")


@pytest.mark.parametrize("shape", [(512, 7, 7), (1, 28, 28), (64, 56, 56), (64, 112, 112), (16, 600, 600)])
def test_maps_are_readable_and_near_square(scope, random, shape):
    grid = scope.render(random.standard_normal(shape, np.float32), layout="CHW")
    assert grid.channels.tolist() == list(range(shape[0]))
    assert grid.image.width == 1000
    assert 600 < grid.image.height < 1350
    assert min(min(crop.shape[:2]) for crop in crops(grid)) >= 32
    assert all(crop.std() > 10 for crop in crops(grid))


def test_where_not_all_fit_the_strongest_and_the_broken_are_shown(scope, random):
    maps = random.standard_normal((2048, 7, 7), np.float32)
    maps[7] = np.nan
    grid = scope.render(maps, layout="CHW")
    count = len(grid.tiles)
    strongest = np.argsort(-np.square(maps).mean((1, 2)))[: count - 1]
    assert grid.channels.tolist() == sorted([7, *strongest])
    assert states(grid, f"strongest {count} of 2,048 channels")


@pytest.mark.parametrize(("sort", "key"), [("energy", lambda m: np.square(m).mean()), ("max", np.max), ("std", np.std)])
def test_sorting(scope, random, sort, key):
    maps = random.standard_normal((9, 5, 5)) + random.standard_normal((9, 1, 1))
    grid = scope.render(maps, layout="CHW", sort=sort, scale=(-6, 6))
    order = sorted(range(9), key=lambda channel: -key(maps[channel]))
    assert grid.channels.tolist() == order
    assert np.abs(read(grid, 5, 5, "RdBu_r") - (maps[order] + 6) / 12).max() < 0.02


def test_a_linear_output_is_a_folded_heat_map(net, x):
    grid = net.grids(x, "fc", scale=(-2, 2))["fc"]
    values = net.activations(x, "fc")["fc"][0]
    assert np.abs(read(grid, 1, 1, "RdBu_r").ravel() - (values + 2) / 4).max() < 0.02
    assert grid.tile_width >= 16
    assert len(set(grid.y)) >= 5


@pytest.mark.parametrize("outliers", [1, 3, 8])
def test_outlier_patches_are_clipped_and_stated(random, outliers):
    tokens = random.standard_normal((1, 197, 48), np.float32)
    tokens[0, 1 : 1 + outliers] *= 40
    grid = styles.draw(Subject("block", tokens, "NTC", tokens.shape, patches=Patches(1, 14, 14)), {})
    ordinary = read(grid, 14, 14, "RdBu_r")[:, 1:]
    assert ordinary.std() > 0.1  # On a scale that reached the outliers it would be under 0.01.
    assert states(grid, "percentile")


def test_patches_fold_by_their_true_grid(random):
    tokens = random.uniform(-1, 1, (1, 2 + 3 * 5, 4))
    grid = styles.draw(Subject("block", tokens, "NTC", tokens.shape, patches=Patches(2, 3, 5)), {"scale": (-1, 1)})
    assert np.abs(read(grid, 3, 5, "RdBu_r") - (tokens[0, 2:].T.reshape(4, 3, 5) + 1) / 2).max() < 0.02


def test_tokens_are_written_out_and_padding_is_left_out(random):
    values = random.uniform(-1, 1, (1, 5, 30))
    values[0, 0] = np.nan
    texts = [None, "γάτα", " кошка", "猫", "\n"]
    grid = styles.draw(Subject("h", values, "NTC", values.shape, tokens=[texts]), {"scale": (-1, 1)})
    assert all(says(grid, text) for text in ["γάτα", "␣кошка", "猫", "\\n"])
    assert np.abs(read(grid, 4, 1, "RdBu_r")[..., 0].T - (values[0, 1:] + 1) / 2).max() < 0.02
    assert not has(grid.image, NAN).any()


def test_token_logits_show_the_top_classes(random):
    values = random.standard_normal((1, 2, 50_257), np.float32) - 100
    values[0, 0, 41_000] = values[0, 1, 7] = -80
    labels = [f"word{index}" for index in range(50_257)]
    grid = styles.draw(Subject("head", values, "NTC", values.shape, tokens=[["a", "b"]], labels=labels), {})
    assert says(grid, "word41000", lettering.BODY)
    assert says(grid, "word7", lettering.BODY)


def test_logits_are_labelled_bars_with_the_best_longest():
    values = np.linspace(-20, -1, 100)[None]
    labels = [f"class {index}" for index in range(100)]
    grid = styles.draw(Subject("fc", values, "NC", values.shape, labels=labels), {})
    lengths = [has(crop, (209, 69, 47)).sum() for crop in crops(grid)]
    assert grid.channels.tolist() == list(range(99, 79, -1))
    assert (np.diff(lengths) < 0).all()
    assert says(grid, "class 99 (99)", lettering.BODY)


def test_a_long_signal_keeps_its_one_peak(scope):
    signal = np.zeros((1, 100_000), np.float32)
    signal[0, 25_000] = 1
    (plot,) = crops(scope.render(signal, layout="CL"))
    assert np.flatnonzero(has(plot[0], (255, 255, 255)) == 0).mean() == pytest.approx(plot.shape[1] / 4, abs=2)


def test_maps_of_one_row_are_no_lines(scope, random):
    grid = scope.render(random.standard_normal((4, 1, 600)), layout="CHW")
    assert min(len(crop) for crop in crops(grid)) > 100


def test_large_maps_shrink_to_the_columns_asked_for(scope, random):
    grid = scope.render(random.standard_normal((8, 400, 400), np.float32), layout="CHW", columns=8)
    assert (grid.image.width, grid.columns) == (1000, 8)
    assert states(grid, "Averaged over blocks of 4×4")


def test_a_volume_is_drawn_by_slice(scope):
    volume = np.broadcast_to(np.arange(9.0)[:, None, None], (1, 9, 8, 8)).copy()
    grid = scope.render(volume, layout="CDHW")
    assert np.abs(read(grid, 3, 3, "magma").ravel() - np.arange(9) / 8).max() < 0.02


def test_the_input_is_shown_in_its_true_colours(random):
    pixels = np.full((1, 16, 16, 3), (201, 31, 99), np.uint8)
    values = random.standard_normal((1, 3, 16, 16))
    grid = styles.draw(Subject("@input", values, "NCHW", values.shape, pixels=pixels, is_input=True), {})
    assert has(grid.image, (201, 31, 99)).sum() > 400 * 400


def test_samples_stand_side_by_side_on_one_scale(scope):
    maps = np.arange(3 * 2 * 16, dtype=np.float32).reshape(3, 2, 4, 4)
    grid = scope.render(maps, layout="NCHW", samples=[2, 0])
    assert [(tile.sample, tile.channel) for tile in grid.tiles] == [(2, 0), (2, 1), (0, 0), (0, 1)]
    assert grid.y[0] == grid.y[2]
    assert np.abs(read(grid, 4, 4, "magma") - maps[[2, 0]].reshape(4, 4, 4) / maps.max()).max() < 0.02


def test_an_unknown_layout_is_a_stated_guess(scope, random):
    maps = random.standard_normal((2, 5, 6, 6))
    grid = scope.render(maps)
    assert states(grid, "NCHW is a guess")
    assert np.array_equal(crops(grid), crops(scope.render(maps, layout="NCHW")))


def test_a_first_layer_is_drawn_in_colour(net, module):
    grid = net.parameters(ls.grids("conv.weight"))["conv.weight"]
    weight = module.conv.weight[0].detach().numpy().transpose(1, 2, 0)
    assert np.abs(cells(crops(grid)[0], 5, 5) - (weight / np.abs(weight).max() + 1) * 127.5).max() < 2


@pytest.mark.parametrize("key", ["conv.weight", "wide.weight", "point.weight"])
def test_dead_filters_are_marked(net, key):
    grid = net.parameters(ls.grids(key))[key]
    assert [index for index, crop in enumerate(crops(grid)) if has(crop, DEAD).mean() > 0.8] == [2]
    assert states(grid, "filters dead")


def test_a_matrix_is_a_heat_map(net, module):
    grid = net.parameters(ls.grids("fc.weight", scale=(-0.1, 0.1)))["fc.weight"]
    expected = (module.fc.weight.detach().numpy() + 0.1) / 0.2
    assert np.abs(read(grid, 1, 196, "RdBu_r")[:, 0] - expected).max() < 0.02


@pytest.mark.parametrize(("format", "name"), [("png", "PNG"), ("jpeg", "JPEG"), ("webp", "WEBP")])
def test_formats(net, x, format, name):
    grid = net.grids(x, "conv", format=format)["conv"]
    with Image.open(io.BytesIO(grid.data), formats=[name]) as image:
        pixels = np.asarray(image.convert("RGB"), int)
    assert np.abs(pixels - np.asarray(net.grids(x, "conv")["conv"].image)).mean() < 3


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"cmap": "jet"}, ls.InvalidInput, "viridis"),
        ({"width": 10}, ls.InvalidInput, "200 to"),
        ({"width": 100_000}, ls.LimitExceeded, "6,000"),
        ({"columns": 0}, ls.InvalidInput, "columns"),
        ({"scale": (1, 1)}, ls.InvalidInput, "low first"),
        ({"scale": (0, np.inf)}, ls.InvalidInput, "finite"),
        ({"style": "make_grid", "cmap": "gray"}, ls.InvalidInput, "no use for cmap"),
        ({"style": "overlay"}, ls.InvalidInput, "image"),
    ],
)
def test_options_that_cannot_be_met_are_refused(scope, x, options, error, words):
    with pytest.raises(error, match=words):
        scope.render(x, **options)


def test_each_prompt_has_tiles_of_its_own_height(serve, tmp_path):
    net, prompts = serve(tiny.bert(tmp_path)[0]), ls.text(["a cat sat on the mat", "dog"])
    (grid,) = net.grids(prompts, "*word_embeddings", samples=[0, 1], scale=(-4, 4)).values()
    (values,) = net.activations(prompts, "*word_embeddings").values()
    assert (grid.tile_height, grid.patches) == (grid.heights.max(), None)
    pixels = np.asarray(grid.image)
    for tile, height in zip(grid.tiles, grid.heights, strict=True):
        column = values[tile.sample, : (8, 3)[tile.sample], tile.channel]
        crop = pixels[tile.y : tile.y + height, tile.x : tile.x + grid.tile_width]
        assert np.abs(shares(cells(crop, len(column), 1), "RdBu_r")[:, 0] - (column + 4) / 8).max() < 0.02


@pytest.mark.parametrize("style", ["default", "make_grid"])
def test_a_grid_states_the_patches_that_it_folded(serve, style):
    vit = VisionTransformer(32, patch_size=8, num_layers=1, num_heads=1, hidden_dim=6, mlp_dim=6, num_classes=2)
    grids = serve(vit).grids(np.ones((1, 3, 32, 32), np.float32), ["conv_proj", "encoder.ln"], style=style)
    assert [grid.patches for grid in grids.values()] == [None, (1, 4, 4)]
