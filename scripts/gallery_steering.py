"""Regenerates the pictures of docs/steering.md and docs/debugging.md. It fetches ResNet-18 from Hugging Face."""

import skimage.data
import timm
from gallery import keep

import layerscope as ls

NAME = "resnet18.a1_in1k"


def main() -> None:
    cat = ls.image(skimage.data.chelsea())
    broken = timm.create_model(NAME, pretrained=True).half()
    broken.get_parameter("layer2.0.conv1.weight").data *= 1e4
    models = {
        "resnet18": f"timm:{NAME}",
        "half": {"spec": f"timm:{NAME}", "dtype": "float16"},
        "broken": {"module": broken, "image": {"size": 224, "mean": 0.45, "std": 0.225}},
    }
    with ls.embedded(models) as scope:
        net = scope.model("resnet18")
        layers = ["@input", "layer2.0:add", "layer2.0:add@grad"]
        edits = [ls.zero("layer2.0:add", channels=slice(0, None, 2))]
        keep(
            "steering.png",
            net.grids(cat, layers, style="overview", target=281, edits=edits, channels=slice(12), columns=1),
        )
        blocks = ["depth=1", "type=BasicBlock"]
        changed = net.compare(cat, other_model="half", layers=blocks, edits=[ls.zero("layer3.0", channels=[5])])
        keep("compare.png", changed.picture())
        report = scope.model("broken").find_nan(cat)
        keep("find-nan.png", report.picture())
        print(report)


if __name__ == "__main__":
    main()
