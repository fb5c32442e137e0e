import base64
import io
import re
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import layerscope as ls
from layerscope.cli.digit import drawn_digit
from layerscope.report import Report, build_report
from layerscope.views.raster.encoding import encode
from tests.models import tiny

ROW = np.ones((1, 2), np.float32)


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.tags, self.texts, self.html = [], [], report.html()
        self.feed(self.html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def values(self, name):
        return [attrs[name] for _, attrs in self.tags if name in attrs]

    @property
    def pictures(self):
        return [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))) for url in self.values("src")]


def test_the_page_is_whole_and_stands_alone(serve):
    page = Page(build_report(serve("lenet"), ls.image(drawn_digit()), names=["three.png"]))
    sections = [attrs["id"] for tag, attrs in page.tags if tag == "h2"]
    assert sections == ["findings", "input", "overview", "summary", "statistics", "layers", "parameters"]
    assert len(page.pictures) == 11 + 4
    assert "three.png 3 100.0%" in page.text
    assert "61,706" in page.text
    assert all(url.startswith(("data:", "#")) for url in page.values("src") + page.values("href"))
    assert "url(" not in page.html
    assert {url[1:] for url in page.values("href") if url[0] == "#"} <= set(page.values("id"))


def test_names_and_labels_stay_text(serve):
    names = ["<script>alert(1)</script>", '"><b onclick="x">', "{{7*7}}", "猫\u202e", "!x", "*", "type=Linear"]
    net = nn.Sequential()
    for name in names:
        net.add_module(name, nn.Linear(2, 2))
    report = build_report(serve(net, labels=["<script>", "../x"]), ROW, names=["</h3><script>"])
    page = Page(report)
    assert len(report.pictures) == len(names)
    assert "script" not in {tag for tag, _ in page.tags}
    assert not page.values("onclick")
    assert "\u202e" not in page.html
    assert all(text in page.text for text in ["<script>alert(1)<", names[1], "{{7*7}}", "猫", "../x", "</h3><script>"])


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Conv2d(3, 2, 1), (1, 3, 4, 4)),
        (lambda: torch.jit.script(nn.Sequential(nn.Conv2d(3, 2, 1))), (1, 3, 4, 4)),
        (lambda: nn.Sequential(torch.jit.script(nn.Conv2d(3, 2, 1)), nn.ReLU()), (1, 3, 4, 4)),
        (lambda: nn.LSTM(3, 4), (5, 1, 3)),
        (lambda: nn.Sequential(nn.Identity()), (1, 3, 4, 4)),
    ],
)
def test_models_that_are_no_classifiers(serve, make, shape):
    report = build_report(serve(make()), np.ones(shape, np.float32))
    assert report.pictures
    assert any(name.startswith("@output") for name in report.stats)
    assert len(Page(report).pictures) > 2


def test_a_text_model_shows_its_tokens(serve, tmp_path):
    report = build_report(serve(tiny.bert(tmp_path)[0]), ls.text(["a cat sat", "dog"]))
    assert "Sample 1 <s> dog </s> LABEL_" in Page(report).text
    assert report.findings == []


def test_layers_chooses_the_pictures(serve):
    net, digit = serve("lenet"), ls.image(drawn_digit())
    report = build_report(net, digit, "depth=1")
    assert list(report.pictures) == ["features", "classifier"]
    assert "features.0" in report.stats
    assert list(build_report(net, digit, "!features.*").pictures) == [f"classifier.{index}" for index in range(5)]


def test_a_thousand_modules_are_all_measured_and_some_drawn(serve):
    report = build_report(serve(nn.Sequential(*(nn.ReLU() for _ in range(1000)))), ROW)
    assert (len(report.stats), len(report.pictures)) == (1002, 200)
    assert {"0", "999"} <= set(report.pictures)
    assert len(report.html().encode()) < 15e6


def test_pictures_that_do_not_compress_still_fit():
    data = encode(np.random.default_rng(0).integers(0, 256, (500, 500, 3), np.uint8), "png")
    pictures = {str(index): ls.Grid(data, "png", "default", 500, 500) for index in range(30)}
    page = Page(Report(ls.Origin("noise", untrained=True), pictures=pictures))
    assert len(page.html.encode()) < 15e6 < 30 * len(data)
    assert [picture.size for picture in page.pictures] == [(500, 500)] * 30
    assert "untrained" in page.text


@pytest.mark.parametrize("bins", [10, 64, 100])
def test_an_even_histogram_fills_its_box_whatever_its_bins(serve, bins):
    stats = serve(nn.Sequential(nn.ReLU())).stats(np.arange(1600, dtype=np.float32)[None], bins=bins)
    (path,) = Page(Report(stats.origin, stats=stats)).values("d")
    tops, widths = np.array(re.findall(r"V(\d+)h([\d.]+)", path), float).T
    assert (tops.max(), widths.sum()) == (0, 50)


def test_the_first_kernels_are_drawn_whatever_their_name(serve):
    net = nn.Sequential()
    net.add_module("!a*", nn.Conv2d(3, 2, 3))
    assert build_report(serve(net), np.ones((1, 3, 4, 4), np.float32)).kernels.title.startswith("!a*.weight")
