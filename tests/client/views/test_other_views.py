import numpy as np
import pytest

import layerscope as ls
from layerscope.views import styles
from layerscope.views.raster import lettering
from layerscope.views.subject import Subject
from tests.client.views.reading import NAN, cells, crops, has, says, states

BAR = (59, 123, 184)


def test_an_overlay_lies_over_what_the_model_saw(lenet, corner):
    (tile,) = crops(lenet.grids(corner, "@input", style="overlay")["@input"])
    assert np.array_equal(cells(tile, 32, 32).mean(axis=-1) > 128, np.asarray(corner) > 0)


def test_an_overlay_of_chosen_channels_keeps_a_non_square_crop():
    values = np.zeros((1, 2, 2, 4), np.float32)
    values[0, 0, 0, 3] = values[0, 1, 1, 0] = 1
    pixels = np.zeros((1, 20, 40, 3), np.uint8)
    grid = styles.draw(Subject("a", values, "NCHW", values.shape, channels=[9, 4], pixels=pixels), {"style": "overlay"})
    assert grid.channels.tolist() == [9, 4]
    assert grid.tile_width / grid.tile_height == pytest.approx(2, abs=0.02)
    assert [cells(crop, 2, 4).sum(axis=-1).argmax() for crop in crops(grid)] == [3, 4]


def test_pca_equals_an_svd_whatever_the_outliers(scope, random):
    points = (random.standard_normal((144, 3)) * [9, 5, 2]) @ random.standard_normal((3, 40))
    points += random.standard_normal((144, 40)) * 0.1
    points[0] = 1000
    grid = scope.render(points.reshape(12, 12, 40), layout="HWC", style="pca")
    drawn = cells(crops(grid)[0], 12, 12).reshape(144, 3)[1:]
    scores = np.linalg.svd(points[1:] - points[1:].mean(axis=0), full_matrices=False)[0]
    assert all(abs(np.corrcoef(drawn[:, index], scores[:, index])[0, 1]) > 0.99 for index in range(3))
    assert states(grid, "1 outlying position")


def test_a_style_that_does_not_fit_says_so(net, x):
    assert states(net.grids(x, "fc", style="pca")["fc"], "drawn in the default style")


def test_the_overview_names_every_layer(net, module, x):
    grid = net.grids(x, style="overview")["overview"]
    assert all(says(grid, name, lettering.BODY) for name, _ in module.named_children())


def test_an_overview_of_a_thousand_layers_names_them_all_and_shows_a_nan(random):
    values = random.standard_normal((1, 8, 14, 14), np.float32)
    panels = [styles.overview_panel(Subject(f"blocks.{n}", values, "NCHW", values.shape), {}) for n in range(999)]
    values[0, 7, 5, 5] = np.nan
    panels.append(styles.overview_panel(Subject("last", values, "NCHW", values.shape), {}))
    grid = styles.draw_overview(panels, {})
    assert grid.height < 16_000
    assert all(says(grid, name) for name in ("blocks.0", "blocks.501", "last"))
    assert has(np.asarray(grid.image)[-100:], NAN).any()


def test_a_histogram_is_titled_with_its_key_and_has_the_bars_of_numpy(net, module):
    grid = net.parameters(ls.grids("fc.bias", style="histogram"))["fc.bias"]
    counts, _ = np.histogram(module.fc.bias.detach().numpy().astype(float), 50)
    heights = has(grid.image, BAR).sum(axis=0)[70:986]
    drawn = cells(heights[None], 1, 50)[0]
    assert np.abs(drawn / drawn.max() - counts / counts.max()).max() < 0.02
    assert says(grid, "fc.bias", lettering.TITLE)


def test_all_histograms_on_one_sheet(net, module):
    grid = net.parameters(ls.grids(style="histograms"))["histograms"]
    assert all(says(grid, key) for key in module.state_dict())


def test_the_profile_shows_the_share_of_zeros(net, x):
    grid = net.grids(x, ["conv", "relu"], style="profile", samples=[0])["profile"]
    share = (net.activations(x, "relu")["relu"][0] == 0).mean()
    row = np.asarray(grid.image)[-22, 670:]
    bar, track = has(row, BAR).sum(), has(row, (241, 242, 244)).sum()
    assert bar / (bar + track) == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("style", ["default", "pca", "histogram", "overview", "histograms", "profile"])
def test_untrained_is_written_on_the_picture(style):
    with ls.embedded("lenet-sigmoid") as scope:
        (grid,) = scope.model("lenet-sigmoid").grids(np.ones((1, 1, 28, 28), np.float32), "1", style=style).values()
    assert says(grid, "untrained", lettering.BODY)


def test_no_two_texts_look_alike():
    texts = [
        "猫",
        "犬",
        "ねこ",
        "고",
        "λ",
        "ж",
        "क",
        "ख",
        "א",
        "ب",
        "\0",
        "\n",
        "\u200b",
        "\u202e",
        "🦊",
        "🦉",
        "",
        " ",
    ]
    assert len({lettering.line(text).tobytes() for text in texts}) == len(texts)
    assert np.array_equal(lettering.line("क"), lettering.line("\\u0915"))
    assert lettering.line("猫").shape[1] < 16


def test_a_runs_pictures_refuse_options_that_cannot_be_met(net, x, tmp_path):
    run = net.evaluate([(x, np.array([0, 1]))], ls.top("conv"), out=tmp_path, progress=False)
    for options, words in [({"width": 10}, "200 to"), ({"format": "gif"}, "webp"), ({"channels": 1}, "a list")]:
        with pytest.raises(ls.InvalidInput, match=words):
            run.top("conv").sheet(**options)
    with pytest.raises(ls.LimitExceeded, match="6,000"):
        run.confusion.picture(width=10**7)
