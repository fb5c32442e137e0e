"""The images, weights and data that the manual's examples name."""

import numpy as np
import torch
from PIL import Image
from skimage.data import chelsea

NET = """
from torch import nn

class Net(nn.Sequential):
    def __init__(self, num_classes=5):
        super().__init__(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, num_classes))
"""


def write_vit(folder):
    from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor

    config = ViTConfig(hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=8, image_size=32)
    ViTForImageClassification(config).save_pretrained(folder)
    ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)


def write_digits(folder):
    folder.mkdir(parents=True)
    for split in ("train", "t10k"):
        for kind, shape in (("images-idx3", (8, 28, 28)), ("labels-idx1", (8,))):
            head = bytes([0, 0, 8, len(shape)]) + np.array(shape, ">u4").tobytes()
            (folder / f"{split}-{kind}-ubyte").write_bytes(head + bytes(int(np.prod(shape))))


def write_files(folder):
    cat = Image.fromarray(chelsea())
    for name in ("cat.jpg", "dog.jpg", "cup.jpg", "digit.png", "photos/1.jpg", "photos/cat/1.jpg", "photos/dog/1.jpg"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cat.rotate(len(name) * 20).save(folder / name)
    (folder / "net.py").write_text(NET)
    exec(NET, net := {})
    (folder / "runs/a").mkdir(parents=True)
    for name in ("best.pth", "before.pth", "after.pth", "runs/best.pth"):
        torch.save(net["Net"]().state_dict(), folder / name)
    for name, text in {"labels.txt": "a\nb\nc\nd\ne\n", "classes.txt": "a\nb\nc\nd\ne\n", "token": "secret"}.items():
        (folder / name).write_text(text)
    np.save(folder / "x.npy", np.ones((1, 3, 8, 8), np.float32))
    write_vit(folder / "vit")
    write_digits(folder / "path/to/mnist")
