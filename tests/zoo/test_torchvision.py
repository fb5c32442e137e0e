"""One model of each family. Untrained weights are drawn from seed 0, so both sides have the same."""

import pytest
import torch
from torchvision import models
from torchvision.transforms.functional import pil_to_tensor

from tests.zoo.comparison import CAT, PHOTOS, compare

CLASSIFIERS = {
    "alexnet": {"features.3": "NCHW", "classifier.1": "NC"},
    "convnext_tiny": {"features.1.0": "NCHW", "features.1.0.block.2": "NHWC", "features.7.0.block.4": "NHWC"},
    "densenet121": {"features.denseblock1": "NCHW", "features.denseblock4.denselayer2": "NCHW"},
    "efficientnet_b0": {"features.2.0": "NCHW", "features.8": "NCHW"},
    "efficientnet_v2_s": {"features.2.0": "NCHW", "features.7": "NCHW"},
    "googlenet": {"inception3a": "NCHW", "inception5b": "NCHW"},
    "inception_v3": {"Mixed_5b": "NCHW", "Mixed_7c": "NCHW"},
    "maxvit_t": {"blocks.0.layers.0": "NCHW", "blocks.3": "NCHW"},
    "mnasnet0_5": {"layers.8": "NCHW", "layers.13": "NCHW"},
    "mobilenet_v2": {"features.3": "NCHW", "features.17": "NCHW"},
    "mobilenet_v3_small": {"features.3": "NCHW", "features.11": "NCHW"},
    "regnet_y_400mf": {"trunk_output.block1": "NCHW", "trunk_output.block4": "NCHW"},
    "resnet18": {"layer1.0": "NCHW", "layer4": "NCHW", "fc": "NC"},
    "resnext50_32x4d": {"layer1.0": "NCHW", "layer4": "NCHW"},
    "shufflenet_v2_x0_5": {"stage2.1": "NCHW", "stage4": "NCHW"},
    "squeezenet1_1": {"features.3": "NCHW", "features.12": "NCHW"},
    "swin_t": {"features.1.0": "NHWC", "features.2": "NHWC", "features.7.1": "NHWC", "permute": "NCHW"},
    "swin_v2_t": {"features.1.0": "NHWC", "features.7.1": "NHWC"},
    "vgg11": {"features.3": "NCHW", "classifier.0": "NC"},
    "vit_b_32": {"conv_proj": "NCHW", "encoder.layers.encoder_layer_0": "NTC", "encoder": "NTC"},
    "wide_resnet50_2": {"layer1.0": "NCHW", "layer4": "NCHW"},
}
SEGMENTERS = {
    "deeplabv3_mobilenet_v3_large": {"backbone/out": "NCHW", "classifier.0": "NCHW"},
    "fcn_resnet50": {"backbone.layer1": "NCHW", "classifier": "NCHW"},
    "lraspp_mobilenet_v3_large": {"backbone/high": "NCHW", "classifier": "NCHW"},
}
_SMALL = {"min_size": 160, "max_size": 256}
_FEW = _SMALL | {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 4, "box_score_thresh": 0.0}
_PYRAMID = {"backbone.body.layer1": "NCHW", "backbone/0": "NCHW"}
DETECTORS = {
    "fasterrcnn_mobilenet_v3_large_320_fpn": (_FEW, {"backbone.body.3": "NCHW", "backbone/0": "NCHW"}),
    "fcos_resnet50_fpn": (_SMALL, _PYRAMID),
    "keypointrcnn_resnet50_fpn": (_FEW, _PYRAMID),
    "maskrcnn_resnet50_fpn": (_FEW, _PYRAMID),
    "retinanet_resnet50_fpn": (_SMALL, _PYRAMID),
    "ssd300_vgg16": ({}, {"backbone.features": "NCHW", "backbone/1": "NCHW"}),
    "ssdlite320_mobilenet_v3_large": ({}, {"backbone.features.0": "NCHW", "backbone/1": "NCHW"}),
}
VIDEO = {
    "mc3_18": (4, {"layer1": "NCDHW", "layer4": "NCDHW"}),
    "mvit_v2_s": (16, {"conv_proj": "NCDHW", "blocks.0/0": "NTC", "norm": "NTC"}),
    "r2plus1d_18": (4, {"layer1": "NCDHW", "layer4": "NCDHW"}),
    "r3d_18": (4, {"layer1": "NCDHW", "layer4": "NCDHW"}),
    "s3d": (16, {"features.5": "NCDHW", "features.15": "NCDHW"}),
    "swin3d_t": (4, {"features.0.0": "NDHWC", "features.6.1": "NDHWC"}),
}


def both(name, args=None, **own):
    """The settings of the served model, torchvision's own model, and its transforms."""
    torch.manual_seed(0)
    theirs = models.get_model(name, weights=None, **args or {}, **own)
    settings = {"spec": f"torchvision:{name}", "weights": "none", "args": args or {}}
    return settings, theirs, models.get_model_weights(name).DEFAULT.transforms()


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classification(name):
    settings, theirs, transforms = both(name, **{"init_weights": True} if name in ("googlenet", "inception_v3") else {})
    batch = torch.stack([transforms(photo) for photo in PHOTOS])
    prediction = compare(settings, PHOTOS, theirs, (batch,), blocks=CLASSIFIERS[name])
    assert (prediction.activation, prediction.labels[281]) == ("softmax", "tabby")


@pytest.mark.parametrize("name", SEGMENTERS)
def test_segmentation(name):
    settings, theirs, transforms = both(name, weights_backbone=None)
    photo = CAT.resize((200, 190))
    assert compare(settings, photo, theirs, (transforms(photo)[None],), blocks=SEGMENTERS[name]).probabilities is None


@pytest.mark.parametrize("name", DETECTORS)
def test_detection(name):
    args, blocks = DETECTORS[name]
    settings, theirs, transforms = both(name, args, weights_backbone=None)
    photos = [CAT, CAT.resize((200, 260))]
    assert compare(settings, photos, theirs, ([transforms(p) for p in photos],), blocks=blocks).probabilities is None


@pytest.mark.parametrize("name", VIDEO)
def test_video(name):
    count, blocks = VIDEO[name]
    settings, theirs, transforms = both(name)
    frames = [CAT.rotate(angle) for angle in range(count)]
    clip = transforms(torch.stack([pil_to_tensor(frame) for frame in frames]))
    assert compare(settings, frames, theirs, (clip[None],), blocks=blocks).probabilities.shape == (1, 400)


def test_optical_flow():
    settings, theirs, transforms = both("raft_small")
    pair = tuple(photo.resize((160, 128)) for photo in PHOTOS[:2])
    compare(settings, pair, theirs, [each[None] for each in transforms(*pair)], blocks={"context_encoder": "NCHW"})
