"""Regenerates docs/images/. It needs the dev extra, and fetches six small pretrained models from Hugging Face."""

from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw, ImageFilter

import layerscope as ls

IMAGES = Path(__file__).parents[1] / "docs" / "images"


def keep(name: str, grids: ls.Results[ls.Grid] | ls.Grid) -> None:
    """Saves one picture. It is packed hard, since it lives in the repository."""
    (grid,) = [grids] if isinstance(grids, ls.Grid) else grids.values()
    if name.endswith(".png"):
        image = grid.image
        (image.quantize() if image.getcolors(256) else image).save(IMAGES / name, optimize=True)
    else:
        grid.image.save(IMAGES / name, quality=85)
    print(name)


def digit() -> Image.Image:
    image = Image.new("L", (280, 280))
    stroke = [(85, 75), (130, 52), (180, 68), (178, 108), (128, 135), (185, 155), (190, 200), (140, 228), (82, 208)]
    ImageDraw.Draw(image).line(stroke, fill=255, width=26, joint="curve")
    return image.filter(ImageFilter.GaussianBlur(4))


def lenet() -> None:
    with ls.embedded("lenet") as scope:
        net = scope.model("lenet")
        keep("lenet.png", net.grids(digit(), ["@input", "@leaves"], style="overview"))
        keep("make-grid.png", net.grids(digit(), "features.0", style="make_grid"))
        keep("square.png", net.grids(digit(), "features.3", style="square"))
        keep("vector.png", net.grids(digit(), "classifier.0"))
        keep("matrix.png", net.parameters(ls.grids("classifier.0.weight")))
        keep("histograms.png", net.parameters(ls.grids("*.weight", style="histograms")))
        time = np.linspace(0, 1, 8000)
        signals = np.stack([np.sin(40 * time) * time, np.sin(300 * time**2) * (1 - time)])
        keep("signal.png", scope.render(signals, layout="CL"))


def resnet(cat: Image.Image) -> None:
    with ls.embedded("timm:resnet18.a1_in1k") as scope:
        net = scope.model("resnet18.a1_in1k")
        keep(
            "resnet18.png",
            net.grids(cat, ["@input", "type=Conv2d", "!*downsample*", "global_pool", "fc"], style="overview"),
        )
        keep("default.png", net.grids(cat, "layer1.0.conv1"))
        keep("small-maps.png", net.grids(cat, "layer4"))
        keep("input.webp", net.grids(cat, "@input"))
        keep("logits.png", net.grids(cat, "fc"))
        keep("overlay.webp", net.grids(cat, "layer3", style="overlay"))
        other = Image.fromarray(skimage.data.coffee())
        keep("samples.png", net.grids([cat, other], "layer1", samples=[0, 1], channels=slice(6)))
        keep("kernels.png", net.parameters(ls.grids("conv1.weight", channels=slice(24), columns=8)))
        keep("histogram.png", net.grids(cat, "layer2.0.bn1", style="histogram"))
        keep("profile.png", net.grids(cat, ["type=ReLU", "fc"], style="profile"))


def transformers(cat: Image.Image) -> None:
    with ls.embedded("hf:google/vit-base-patch16-224") as scope:
        net = scope.model("google/vit-base-patch16-224")
        keep("patches.png", net.grids(cat, "vit.layers.8", channels=slice(36), columns=12))
    with ls.embedded("hf:facebook/dinov2-small") as scope:
        keep("pca.webp", scope.model("facebook/dinov2-small").grids(cat, "layernorm", style="pca"))
    with ls.embedded("hf:distilbert/distilgpt2") as scope:
        net, prompt = scope.model("distilbert/distilgpt2"), ls.text(["The cat sat on the mat and looked at the"])
        keep("tokens.png", net.grids(prompt, "transformer.h.2"))
        keep("token-logits.png", net.grids(prompt, "lm_head"))


def why() -> None:
    cup, review = Image.fromarray(skimage.data.coffee()), ls.text("The plot is thin, but the acting is wonderful.")
    with ls.embedded("timm:resnet50.a1_in1k") as scope:
        keep("gradcam.webp", scope.model("resnet50.a1_in1k").explain(cup, width=800).grid)
    with ls.embedded("hf:google/vit-base-patch16-224") as scope:
        keep("heads.webp", scope.model("google/vit-base-patch16-224").attention(cup, "vit.layers.2", query=77).grids)
    with ls.embedded({"net": "hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english"}) as scope:
        net = scope.model("net")
        blank = ls.text("[PAD] " * 11)
        keep(
            "shaded-tokens.png", net.explain(review, "integrated_gradients", baseline=blank, steps=200, width=800).grid
        )
        keep("token-attention.png", net.attention(review, "*.layer.4").grids)


if __name__ == "__main__":
    IMAGES.mkdir(exist_ok=True)
    photo = Image.fromarray(skimage.data.chelsea())
    lenet()
    resnet(photo)
    transformers(photo)
    why()
