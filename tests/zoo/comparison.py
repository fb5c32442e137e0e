"""Holds a served model against its library's own, run locally with plain hooks."""

import zlib
from collections import Counter
from collections.abc import Mapping

import numpy as np
import skimage.data
import torch
from PIL import Image

import layerscope as ls

CAT = Image.fromarray(skimage.data.chelsea())
# Three, because few other axes have that size.
PHOTOS = [CAT, CAT.transpose(Image.Transpose.FLIP_LEFT_RIGHT), CAT.transpose(Image.Transpose.FLIP_TOP_BOTTOM)]


def tensors_in(name, value):
    if isinstance(value, torch.Tensor):
        yield name, value.numpy()
    elif isinstance(value, Mapping | tuple | list):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from tensors_in(f"{name}/{key}", item)


def digest(array):
    """All layers of a large model would not fit in memory twice."""
    return array.shape, array.dtype, zlib.crc32(np.ascontiguousarray(array))


def hooked_pass(module, blocks, args, kwargs):
    """A digest of every tensor that any module gives, the names of the leaves' tensors, and the blocks' values."""
    digests, leaves, kept, calls = {}, set(), {}, Counter()

    def hook(path):
        def note(layer, _, output):
            name = f"{path}#{calls[path]}" if calls[path] else path
            calls[path] += 1
            for key, array in tensors_in(name, output):
                digests[key] = digest(array)
                if not list(layer.children()):
                    leaves.add(key)
                if key in blocks:
                    kept[key] = array.astype(np.float64)

        return note

    for path, layer in module.named_modules():
        layer.register_forward_hook(hook(path or "@output"))
    with torch.no_grad():
        output = module(*args, **kwargs)
    return output, digests, leaves, kept


def compare(model, x, theirs, args=(), kwargs=None, *, blocks):
    """`x` goes to the served model, and the rest to `theirs`. `blocks` has the true layout of each main block."""
    kwargs = kwargs or {}
    output, digests, leaves, kept = hooked_pass(theirs.eval(), blocks, args, kwargs)
    with ls.embedded({"net": model}, device="cpu") as scope:
        net = scope.model("net")
        prediction = net.predict(x)
        assert {name: digest(array) for name, array in prediction.outputs.items()} == {
            name: digest(array) for name, array in tensors_in("@output", output)
        }

        with net.inspect(x, ls.tensors()) as results:
            captured = {result.name: digest(result.value) for result in results}
        assert leaves <= set(captured)
        assert captured == {name: digests.get(name) for name in captured}

        assert net.summary().total_params == sum(each.numel() for each in theirs.parameters())

        assert net.stats(x, list(blocks), channels=[0]).layouts == blocks  # A reduction settles any doubt.
        pooled = net.activations(x, list(blocks), pool="mean")
    for name, layout in blocks.items():
        weights = np.ones_like(kept[name])
        if pooled.mask is not None and layout == "NTC" and weights.shape[:2] == pooled.mask.shape:
            weights *= pooled.mask[..., None]
        expected = np.average(kept[name], tuple(i for i, axis in enumerate(layout) if axis not in "NC"), weights)
        np.testing.assert_allclose(pooled[name], expected, atol=1e-5 * np.abs(kept[name]).max(), err_msg=name)
    return prediction
