"""A small member of each family. Untrained weights are drawn from seed 0, so both sides have the same."""

import pytest
import timm
import torch

from tests.zoo.comparison import PHOTOS, compare

FAMILIES = {
    "beit_base_patch16_224": {"blocks.0": "NTC", "blocks.11": "NTC"},
    "cait_xxs24_224": {"blocks.0": "NTC", "blocks.23": "NTC"},
    "coatnet_nano_rw_224": {"stages.0": "NCHW", "stages.3.blocks.0": "NCHW"},
    "convit_tiny": {"blocks.0": "NTC", "blocks.11": "NTC"},
    "convmixer_1024_20_ks9_p14": {"blocks.0": "NCHW", "blocks.19": "NCHW"},
    "convnext_tiny": {"stages.0.blocks.0": "NCHW", "stages.0.blocks.0.mlp": "NHWC", "stages.3": "NCHW"},
    "cspresnet50": {"stages.0": "NCHW", "stages.3": "NCHW"},
    "davit_tiny": {"stages.0": "NCHW", "stages.3": "NCHW"},
    "deit_tiny_distilled_patch16_224": {"patch_embed": "NTC", "blocks.11": "NTC"},
    "densenet121": {"features.denseblock1": "NCHW", "features.denseblock4": "NCHW"},
    "dla34": {"level2": "NCHW", "level5": "NCHW"},
    "dpn68": {"features.conv2_1": "NCHW", "features": "NCHW"},
    "edgenext_xx_small": {"stages.0.blocks.0": "NCHW", "stages.0.blocks.0.mlp": "NHWC", "stages.3": "NCHW"},
    "efficientformer_l1": {"stages.0": "NCHW", "stages.3": "NTC"},
    "efficientnet_b0": {"blocks.1": "NCHW", "blocks.6": "NCHW"},
    "efficientvit_b0": {"stages.0": "NCHW", "stages.3": "NCHW"},
    "eva02_tiny_patch14_224": {"blocks.0": "NTC", "blocks.11": "NTC"},
    "fastvit_t8": {"stages.0": "NCHW", "stages.3": "NCHW"},
    "focalnet_tiny_srf": {"layers.0": "NCHW", "layers.3": "NCHW"},
    "ghostnet_100": {"blocks.1": "NCHW", "blocks.8": "NCHW"},
    "hrnet_w18_small": {"layer1": "NCHW", "stage4/3": "NCHW"},
    "inception_next_atto": {"stages.0": "NCHW", "stages.3": "NCHW"},
    "levit_128s": {"stem": "NCHW", "stages.0.blocks.0": "NTC", "stages.2": "NTC"},
    "mambaout_femto": {"stages.0.blocks.0": "NHWC", "stages.3": "NHWC"},
    "maxvit_nano_rw_256": {"stages.0": "NCHW", "stages.3": "NCHW"},
    "mixer_s32_224": {"blocks.0": "NTC", "blocks.7": "NTC"},
    "mobilenetv3_small_050": {"blocks.1": "NCHW", "blocks.4": "NCHW"},
    "mobilevit_xxs": {"stages.2": "NCHW", "stages.4": "NCHW"},
    "nf_regnet_b0": {"stages.0": "NCHW", "stages.3": "NCHW"},
    "pit_ti_224": {"transformers.0.blocks.0": "NTC", "transformers.2/0": "NCHW"},
    "poolformer_s12": {"stages.0": "NCHW", "stages.3": "NCHW"},
    "pvt_v2_b0": {"stages.0.blocks.0": "NTC", "stages.3": "NCHW"},
    "regnety_002": {"s1": "NCHW", "s4": "NCHW"},
    "repvgg_a0": {"stages.0": "NCHW", "stages.3": "NCHW"},
    "resnest14d": {"layer1": "NCHW", "layer4": "NCHW"},
    "resnetv2_18": {"stages.0": "NCHW", "stages.3": "NCHW"},
    "swin_tiny_patch4_window7_224": {"patch_embed": "NHWC", "layers.0.blocks.1": "NHWC", "layers.3": "NHWC"},
    "tiny_vit_5m_224": {"stages.1.blocks.0": "NHWC", "stages.3": "NCHW"},
    "vit_tiny_patch16_224": {"patch_embed": "NTC", "blocks.0": "NTC", "blocks.11.mlp": "NTC"},
    "xcit_nano_12_p16_224": {"blocks.0": "NTC", "cls_attn_blocks.1": "NTC"},
}


def compare_with_timm(settings, theirs, blocks):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    return compare(settings, PHOTOS, theirs, (torch.stack([transform(photo) for photo in PHOTOS]),), blocks=blocks)


@pytest.mark.parametrize("name", FAMILIES)
def test_family(name):
    torch.manual_seed(0)
    compare_with_timm({"spec": f"timm:{name}", "weights": "none"}, timm.create_model(name), FAMILIES[name])


def test_pretrained():
    theirs = timm.create_model("resnet18.a1_in1k", pretrained=True)
    prediction = compare_with_timm("timm:resnet18.a1_in1k", theirs, {"layer1": "NCHW", "layer4": "NCHW"})
    assert "cat" in prediction.top(1)[0].label
    assert not prediction.origin.untrained
