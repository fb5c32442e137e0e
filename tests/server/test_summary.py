import pytest
import torch
import torchinfo
import torchvision
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import layerscope as ls
from tests.toys import Wired, chain, pictures, small_cnn


def test_resnet18_agrees_with_torchinfo_and_torchs_flop_counter(serve):
    model, x = torchvision.models.resnet18().eval(), pictures(2, 64)
    model.fc.bias.requires_grad = False
    summary, theirs = serve(model).summary(x), torchinfo.summary(model, input_data=x, depth=9, verbose=0, device="cpu")
    assert (summary.total_params, summary.trainable_params) == (theirs.total_params, theirs.trainable_params)
    expected = [(r.class_name, r.depth, r.input_size, r.output_size) for r in theirs.summary_list[1:]]
    assert [(r.type, r.depth, list(r.inputs[0]), list(r.shape)) for r in summary.tree] == expected
    with FlopCounterMode(display=False) as counter:
        model(x)
    assert summary.total_macs == sum(row.macs for row in summary.rows) == counter.get_total_flops() // 2
    assert summary.batch_size == 2


def test_lenet_sigmoid_has_torchsummarys_table_and_footer(serve):
    summary = serve("lenet-sigmoid").summary()
    assert [row.params for row in summary.rows] == [0, 156, 0, 0, 2416, 0, 0, 0, 48120, 0, 10164, 0, 850]
    assert [summary.rows[i].shape for i in (0, 1, 6, 7, 12)] == [
        (1, 1, 28, 28),
        (1, 6, 28, 28),
        (1, 16, 5, 5),
        (1, 400),
        (1, 10),
    ]
    for line in [
        "(untrained)",
        "Total params: 61,706",
        "Trainable params: 61,706",
        "batch size 1",
        "Input size (MiB): 0.00",
        "Forward/backward pass size (MiB): 0.12",
        "Params size (MiB): 0.24",
        "Estimated total size (MiB): 0.36",
    ]:
        assert line in str(summary)


def test_depth_one_shows_the_ten_blocks_of_nin(serve):
    rows = serve("nin").summary(depth=1).rows
    assert [row.shape[1:] for row in rows] == [
        *[(96, 54, 54), (96, 26, 26), (256, 26, 26), (256, 12, 12), (384, 12, 12)],
        *[(384, 5, 5), (384, 5, 5), (10, 5, 5), (10, 1, 1), (10,)],
    ]
    assert sum(row.params for row in rows) == 1_992_166


def test_tied_weights_count_once_and_are_marked(serve):
    model = chain(embed=nn.Embedding(10, 4), head=nn.Linear(4, 10, bias=False))
    model.head.weight = model.embed.weight
    summary = serve(model).summary()
    assert summary.total_params == 40
    assert [(row.name, row.tied_to) for row in summary.rows] == [("embed", ""), ("head", "embed")]
    assert "Tied to" in str(summary)


def test_one_module_used_in_three_places(serve):
    shared = nn.Linear(3, 3)
    summary = serve(nn.Sequential(shared, shared, shared)).summary()
    assert (summary.total_params, summary.total_macs) == (12, 27)
    assert [(row.name, row.tied_to) for row in summary.rows] == [("0", ""), ("0#1", "0"), ("0#2", "0")]


def test_lazy_modules(serve):
    model = chain(conv=nn.LazyConv2d(4, 3), bn=nn.LazyBatchNorm2d(), flat=nn.Flatten(), fc=nn.LazyLinear(2))
    net = serve(model)
    with pytest.raises(ls.InvalidInput, match="pass an input"):
        net.summary()
    for _ in range(2):
        summary = net.summary(pictures(1, 5))
        assert [(row.type, row.params) for row in summary.rows][::3] == [("Conv2d", 112), ("Linear", 74)]
    assert summary.origin.untrained
    assert isinstance(model.fc, nn.LazyLinear)


def test_several_inputs(serve):
    net = serve(Wired(lambda m, a, b: m.pair(m.left(a), b), left=nn.Linear(3, 4), pair=nn.Bilinear(4, 5, 2)))
    assert net.summary((torch.ones(7, 3), torch.ones(7, 5))).rows[1].inputs == ((7, 4), (7, 5))
    with pytest.raises(ls.ModelError, match="pass an input"):
        net.summary()


def test_a_wrong_width_names_the_layer_the_shape_and_the_rows_before(serve):
    net = serve(chain(first=nn.Linear(4, 6), act=nn.ReLU(), second=nn.Linear(5, 2)))
    for x in (torch.ones(1, 4), None):
        with pytest.raises(ls.ModelError, match=r"in second \(Linear\) on 1×6 .*first 1×6, act 1×6"):
            net.summary(x)


def test_fused_kernels_are_counted(serve):
    x = torch.randn(2, 5, 8)
    assert serve(nn.LSTM(8, 6, batch_first=True)).summary(x).total_macs == 10 * 4 * 6 * (8 + 6)
    for batch_first in (True, False):
        attention = nn.MultiheadAttention(8, 2, batch_first=batch_first)
        net = serve(Wired(lambda m, x: m.attention(x, x, x, need_weights=False), attention=attention))
        assert net.summary(x if batch_first else x.transpose(0, 1)).total_macs == 10 * (4 * 8 * 8 + 2 * 5 * 8)


def test_times_are_given_on_request(serve):
    net = serve(small_cnn())
    assert {row.seconds for row in net.summary().tree} == {None}
    seconds = {row.name: row.seconds for row in net.summary(timed=True).tree}
    assert seconds["body"] >= seconds["body.0"] >= seconds["body.0.conv"] > 0
