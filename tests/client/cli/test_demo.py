from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import layerscope as ls
from layerscope.cli.digit import as_mnist


def photo(digit, *, light=0.9, size=150):
    """Ink off the centre of grainy paper, with a shadow, a speck and the edge of a table."""
    font = ImageFont.truetype(files("layerscope.views.raster") / "fonts" / "DejaVuSans.ttf", size)
    image = Image.new("L", (512, 384), 255)
    pen = ImageDraw.Draw(image)
    pen.text((310, 170), str(digit), 60, font, anchor="mm")
    pen.ellipse((60, 320, 66, 326), 40)
    pen.rectangle((0, 0, 25, 384), 50)
    grain = np.random.default_rng(digit).normal(0, 0.015 * light, (384, 512))
    return (np.asarray(image) / 255 * np.linspace(0.55, 1, 512) * light + grain).clip(0, 1)


def test_the_demo_runs_twice(cli):
    for _ in range(2):
        out = cli("demo").out
        assert "Total params: 61,706" in out
        assert "reads it as 3" in out
        names = sorted(each.name for each in Path("layerscope-demo").iterdir())
        assert names[:2] == ["00_input.png", "01_features.0.png"]
        assert names[11:] == ["11_classifier.4.png", "overview.png", "report.html"]


def test_a_sideways_phone_photo(cli):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray((np.rot90(photo(4)) * 255).astype(np.uint8)).convert("RGB").save("IMG_1.JPG", exif=exif)
    out = cli("demo IMG_1.JPG").out
    assert "inverted" in out
    assert "reads it as 4" in out


@pytest.mark.parametrize(
    "picture",
    [photo, lambda digit: photo(digit, light=0.4, size=70), lambda digit: 1 - photo(digit, size=300) ** 0.5],
    ids=["paper", "small and dim", "light on dark"],
)
def test_each_digit_is_read(serve, picture):
    prediction = serve("lenet").predict(
        ls.image(np.stack([as_mnist(picture(n), "x")[0][..., None] for n in range(10)]))
    )
    assert prediction.probabilities.argmax(1).tolist() == list(range(10))


@pytest.mark.parametrize("colour", ["white", "black"])
def test_a_blank_page_is_no_digit(cli, colour):
    Image.new("RGB", (50, 50), colour).save("blank.png")
    assert "no digit" in cli("demo blank.png").error
