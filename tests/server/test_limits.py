import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import layerscope as ls
from tests.toys import Apply, chain

X, PICTURE = np.ones((1, 3, 4, 4), np.float32), Image.new("RGB", (10, 10))


@pytest.mark.parametrize(
    ("name", "limit", "call"),
    [
        ("input_bytes", 192, lambda net, over: net.stats(np.ones(192 + over, np.uint8))),
        ("input_bytes", 3 << 20, lambda net, over: net.stats(np.ones((3 << 20) + over, np.uint8))),
        ("pixels", 100, lambda net, over: net.stats(Image.new("RGB", (10, 10 + over)))),
        ("batch", 2, lambda net, over: net.stats([PICTURE] * (2 + over))),
        ("batch_tokens", 6, lambda net, over: net.stats({"input_ids": np.ones((2, 3 + over), int)})),
        ("probes", 2, lambda net, over: list(net.inspect(X, *[ls.stats()] * (2 + over)))),
        ("selectors", 2, lambda net, over: net.stats(X, ["@output"] * (2 + over))),
        ("patterns", 2, lambda net, over: net.stats(X, ["type=Apply"] * (2 + over))),
        ("picture_width", 300, lambda net, over: net.grids(X, width=300 + over)),
        ("bins", 5, lambda net, over: net.stats(X, bins=5 + over)),
    ],
)
def test_each_limit_names_its_flag(name, limit, call):
    model = {"module": Apply(lambda input_ids: input_ids), "image": {}}
    with ls.embedded({"net": model}, limits=ls.Limits(**{name: limit})) as scope:
        with pytest.raises(ls.LimitExceeded, match=f"--max-{name.replace('_', '-')}"):
            call(scope.model("net"), 1)
        assert call(scope.model("net"), 0) is not None


def test_images_that_a_recipe_must_see_together_are_limited_in_all():
    with ls.embedded({"net": {"module": nn.Identity(), "image": {}}}, limits=ls.Limits(batch_pixels=200)) as scope:
        assert scope.model("net").stats([PICTURE] * 3)
        with pytest.raises(ls.LimitExceeded, match="--max-batch-pixels"):
            scope.model("net").stats([PICTURE, Image.new("RGB", (10, 11))])


def test_a_token_id_out_of_range_never_reaches_the_table(serve):
    net = serve(chain(embed=nn.Embedding(10, 2)))
    for bad in (10, -1):
        with pytest.raises(ls.InvalidInput, match=f"id {bad}, and embed knows 0 to 9"):
            net.activations(np.array([[3, bad]]))
    shifted = serve(chain(shift=Apply(lambda ids: ids.sub_(100)), embed=nn.Embedding(10, 2)))
    assert shifted.activations(torch.tensor([[103]]))["embed"].shape == (1, 1, 2)
