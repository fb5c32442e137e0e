"""What a model as a whole says about its layouts."""

import math
from dataclasses import dataclass

from torch import nn
from torch.nn.parameter import is_lazy

from layerscope_server.capture.tree import Tree
from layerscope_server.layout.types import SEQUENCE_MODULES, is_sequence_first

# What torchvision, timm and transformers call the learned tokens that go in front of the patches.
_PREFIX_TOKENS = (
    "cls_token",
    "class_token",
    "class_embedding",
    "dist_token",
    "distillation_token",
    "reg_token",
    "register_tokens",
)


@dataclass(frozen=True)
class Traits:
    first_layer: nn.Module
    sequences: bool
    """It has tables and token axes, any of which can be as long as the batch by chance."""
    sequence_first: bool
    prefix_tokens: int
    ordered_patches: bool
    """Its patch tokens stay in raster order. Masked autoencoders shuffle theirs, and Hiera regroups them."""
    merges_patches: bool


def traits_of(tree: Tree) -> Traits:
    modules = [site.module for site in tree.sites]
    types = " ".join({site.type for site in tree.sites})
    prefixes = {
        name.rpartition(".")[2]: math.prod(parameter.shape[:-1])
        for name, parameter in tree.root.named_parameters()
        if name.rpartition(".")[2] in _PREFIX_TOKENS and not is_lazy(parameter)
    }
    masks = any(hasattr(holder, "mask_ratio") for m in modules for holder in (m, getattr(m, "config", None)))
    weighted = (module for module in modules if not module._modules and module._parameters)
    return Traits(
        first_layer=next(weighted, tree.root),
        sequences=any(isinstance(module, SEQUENCE_MODULES) for module in modules),
        sequence_first=any(map(is_sequence_first, modules)),
        prefix_tokens=sum(prefixes.values()),
        ordered_patches=not masks and "Hiera" not in types,
        merges_patches="PatchMerging" in types,
    )
