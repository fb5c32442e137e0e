"""A run of padded batches holds what each sample gives alone, which plain hooks show."""

import numpy as np
import pytest
import torch
import transformers

import layerscope as ls
from tests.models.tiny import BERT
from tests.oracle import hooked

# The two sequences are padded to one length, so that no shape tells them apart.
PROMPTS = [[4, 5, 6, 7, 3], [4, 6, 3], [5, 3]]
ANSWERS = [[2, 8], [2, 9, 4, 5, 6], [2, 7, 7]]


def padded(rows, prefix=""):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
    return {f"{prefix}input_ids": ids, f"{prefix}attention_mask": (ids != 0).long()}


def t5():
    sizes = {"d_model": 8, "d_kv": 6, "d_ff": 12, "num_layers": 1, "num_heads": 2}
    return transformers.T5Model(transformers.T5Config(vocab_size=11, attn_implementation="eager", **sizes))


def two_berts():
    halves = [transformers.BertConfig(vocab_size=11, attn_implementation="eager", **BERT) for _ in range(2)]
    settings = transformers.EncoderDecoderConfig.from_encoder_decoder_configs(*halves, attn_implementation="eager")
    return transformers.EncoderDecoderModel(settings)


@pytest.mark.parametrize(
    ("make", "attention"),
    [
        (t5, []),
        (
            two_berts,
            [
                "encoder.encoder.layer.0.attention.self",
                "decoder.bert.encoder.layer.0.attention.self",
                "decoder.bert.encoder.layer.0.crossattention.self",
            ],
        ),
    ],
)
def test_each_axis_of_tokens_loses_its_own_padding(serve, tmp_path, make, attention):
    torch.manual_seed(0)
    model = make().eval()
    names = {name for name, each in model.named_modules() if not list(each.children())} | set(attention)
    alone = [
        hooked(model, names=names, use_cache=False, **padded([prompt]), **padded([answer], "decoder_"))
        for prompt, answer in zip(PROMPTS, ANSWERS, strict=True)
    ]
    expected = {name: [each[name] for each in alone] for name in alone[0]}
    expected |= {f"{name}:attention": expected[f"{name}/1"] for name in attention}
    batch = padded(PROMPTS) | padded(ANSWERS, "decoder_") | {"use_cache": False}
    run = serve(model).evaluate([batch], ls.tensors(list(expected)), ls.stats(list(expected)), out=tmp_path)
    for name, samples in expected.items():
        values = np.concatenate([each.ravel() for each in samples])
        stored = np.concatenate([run.tensor(name).sample(row).ravel() for row in range(3)])
        np.testing.assert_allclose(stored, values, atol=1e-4, err_msg=name)
        assert run.stats[name].count == len(values), name
        assert run.stats[name].mean == pytest.approx(values.mean(), abs=1e-4), name


def test_the_keys_stay_unpadded_when_the_queries_are_pooled(serve, tmp_path):
    model = transformers.BertModel(transformers.BertConfig(vocab_size=11, attn_implementation="eager", **BERT)).eval()
    name = "encoder.layer.0.attention.self"
    alone = [hooked(model, names=[name], **padded([prompt]))[f"{name}/1"][0].mean(1) for prompt in PROMPTS]
    run = serve(model).evaluate([padded(PROMPTS)], ls.tensors(f"{name}:attention", pool="mean"), out=tmp_path)
    for row, expected in enumerate(alone):
        np.testing.assert_allclose(run.tensor(f"{name}:attention").sample(row), expected, atol=1e-6)
