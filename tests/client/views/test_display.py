import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import ImageShow

import layerscope as ls
from layerscope.views.text import number_text, printable


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(("probe", "tag"), [("activations", "table"), ("stats", "table"), ("grids", "img")])
def test_names_stay_text(scope, x, probe, tag):
    results = getattr(scope.model("hostile"), probe)(x)
    name = next(iter(results))
    for shown in (results, ls.Result(name, 0, results[name], "NCHW")):
        page = Page(shown._repr_html_())
        assert "script" not in page.tags
        assert "<script>alert(1)" in page.text
        assert repr(shown).isprintable()
    assert tag in Page(results._repr_html_()).tags
    assert all(repr(value).isprintable() for value in results.values() if probe != "activations")


def test_a_large_gallery_is_bounded(scope, random):
    grid = scope.render(random.standard_normal((64, 112, 112), np.float32), layout="CHW")
    results = ls.Results({f"layer{n}": grid for n in range(40)}, {}, ls.Origin("net", untrained=True))
    html = results._repr_html_()
    assert len(html) < 6_000_000 < 40 * len(grid.data)
    assert Page(html).tags.count("img") == 40
    assert "untrained" in Page(html).text
    assert repr(results) == "<Results: 40 pictures of net (untrained): layer0, layer1, layer2, …, layer39>"


def test_pictures_and_statistics_show_as_png(net, x):
    for shown in (net.grids(x, "conv", format="jpeg"), net.stats(x, "conv")):
        assert shown._repr_png_() == shown["conv"]._repr_png_()
        assert shown._repr_png_().startswith(b"\x89PNG")


def test_a_sparkline_keeps_a_lone_outlier(net):
    x = np.zeros((1, 3, 32, 32), np.float32)
    x[0, 0, 0, 0] = 1
    assert net.stats(x, "@input")["@input"].sparkline == "█" + " " * 14 + "▁"


def test_a_missing_name_offers_the_nearest(net, x):
    results = net.stats(x)
    with pytest.raises(KeyError, match="nearest: conv"):
        results["conv1"]
    assert results.get("conv1") is None


def test_show_opens_a_viewer_or_says_that_there_is_none(net, x, monkeypatch):
    class Viewer(ImageShow.Viewer):
        def show(self, image, **options):
            seen.append(image.size)
            return 1

    grid, seen = net.grids(x, "conv")["conv"], []
    monkeypatch.setattr(ImageShow, "_viewers", [])
    with pytest.raises(ls.InvalidInput, match="viewer"):
        grid.show()
    ImageShow.register(Viewer())
    grid.show()
    assert seen == [(grid.width, grid.height)]


def test_short_text():
    numbers = [0.0, -0.0, 0.012345, 999.7, 12345.6, 1e28, -2.5e-7, np.nan]
    assert list(map(number_text, numbers)) == ["0", "0", "0.0123", "1000", "12346", "1e28", "-2.5e-7", "NaN"]
    assert printable("猫\x1b[2J\u202e") == "猫\\x1b[2J\\u202e"


def test_importing_the_package_loads_no_drawing_code():
    code = "import sys, layerscope; print(*{'PIL', 'isal', 'safetensors', 'rich'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True, text=True).stdout == "\n"
