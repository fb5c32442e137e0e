import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from torch import nn

from layerscope_models import loading
from layerscope_models.config import model_config
from layerscope_models.errors import BadInput, Missing, TooLarge
from layerscope_models.loaded import Feed
from layerscope_models.prediction import classify
from tests.models import tiny
from tests.models.tiny import BERT, WORDS, photo, run

PROMPTS = ["the cat sat on the mat", "a dog"]


def load(spec, **fields):
    return loading.load(model_config(spec=spec, **fields if "device_map" in fields else {"device": "cpu"} | fields))


def probabilities(model, prompts):
    feed = model.text(prompts)
    return classify(model, run(model, feed), feed.mask).probabilities


def assert_padding_changes_nothing(model):
    alone = torch.cat([probabilities(model, [prompt]) for prompt in PROMPTS])
    torch.testing.assert_close(probabilities(model, PROMPTS), alone)


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    return load(tiny.gpt2(tmp_path_factory.mktemp("gpt2"))[0])


@pytest.mark.parametrize("side", ["left", "right"])
def test_the_next_token_after_each_padded_prompt(tmp_path, capfd, side):
    spec, theirs = tiny.gpt2(tmp_path, side)
    capfd.readouterr()
    model = load(spec)
    assert capfd.readouterr() == ("", "")
    assert model.text(PROMPTS).mask[1, 0] == (side == "right")
    assert torch.equal(probabilities(model, ["a dog"]), theirs(torch.tensor([[2, 4, 6]])).logits[:, -1].softmax(1))
    assert list(model.labels) == WORDS
    assert_padding_changes_nothing(model)


@pytest.mark.parametrize("kind", ["BertForSequenceClassification", "RobertaForSequenceClassification"])
def test_a_classifier_that_reads_its_first_token_is_padded_on_the_right(tmp_path, kind):
    assert_padding_changes_nothing(load(tiny.bert(tmp_path, kind, side="left", pad_token_id=0)[0]))


def test_one_start_token_and_one_end_token(tmp_path, gpt2):
    assert gpt2.text(["<s> a cat", "a cat"]).tokens == [["<s>", "a", "cat"]] * 2
    assert load(tiny.bert(tmp_path)[0]).text(["<s> a </s>", "a"]).tokens == [["<s>", "a", "</s>"]] * 2


def test_a_long_prompt_is_refused_and_not_cut(gpt2):
    assert gpt2.text(["a " * 11]).mask.shape == (1, 12)
    with pytest.raises(TooLarge, match="prompt 1 has 13 tokens and the model takes 12"):
        gpt2.text(["a", "a " * 12])
    with pytest.raises(TooLarge, match="characters"):
        gpt2.text(["a " * 10**6])


def test_roberta_has_fewer_positions_than_its_table(tmp_path):
    model = load(tiny.bert(tmp_path, "RobertaModel", pad_token_id=1)[0])
    assert run(model, model.text(["a " * 8])).last_hidden_state.shape[1] == 10
    with pytest.raises(TooLarge):
        model.text(["a " * 9])


def test_raw_ids_are_checked(gpt2):
    gpt2.check(Feed((torch.tensor([[0, 10]]),)))
    with pytest.raises(BadInput, match="id 11, and the model knows 0 to 10"):
        gpt2.check(Feed((torch.tensor([[0, 11]]),)))
    with pytest.raises(BadInput, match="input_ids holds the id -1"):
        gpt2.check(Feed(kwargs={"input_ids": torch.tensor([[-1]])}))
    with pytest.raises(TooLarge, match="13 tokens"):
        gpt2.check(Feed((torch.zeros(1, 13, dtype=torch.int32),)))


def test_threads_share_a_tokenizer(gpt2):
    batches = [["a " * (1 + i % 7), "cat"] for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        assert [feed.tokens for feed in pool.map(gpt2.text, batches)] == [gpt2.text(each).tokens for each in batches]


@pytest.mark.parametrize(
    ("kind", "settings", "activation"),
    [
        ("BertForSequenceClassification", {"id2label": {0: "no", 1: "yes"}}, "softmax"),
        ("BertForSequenceClassification", {"num_labels": 1}, "sigmoid"),
        ("BertForSequenceClassification", {"num_labels": 3, "problem_type": "multi_label_classification"}, "sigmoid"),
        ("BertForSequenceClassification", {"num_labels": 1, "problem_type": "regression"}, None),
        ("BertModel", {}, None),
        ("BertForMaskedLM", {}, None),
        ("BertForQuestionAnswering", {}, None),
    ],
)
def test_the_class_that_the_config_names_and_what_it_predicts(tmp_path, kind, settings, activation):
    spec, theirs = tiny.bert(tmp_path, kind, **settings)
    for model in (load(spec), loading.adopt(theirs)):
        assert (type(model.module).__name__, model.untrained) == (kind, False)
        classes = classify(model, run(model, model.example()), None)
        assert (classes and classes.activation) == activation
        assert model.labels == (activation and tuple(theirs.config.id2label.values()))


def test_a_new_head_is_never_silent(tmp_path):
    model = load(tiny.bert(tmp_path, "BertModel")[0], args={"architectures": ["BertForSequenceClassification"]})
    assert model.untrained
    assert model.weights.endswith("with random classifier.bias, classifier.weight")


def test_other_weights_dtype_and_device_map(tmp_path):
    spec, theirs = tiny.gpt2(tmp_path)
    assert load(spec, weights="none").untrained
    assert load(spec, dtype="bfloat16", device_map="cpu").module.dtype == torch.bfloat16
    torch.save({"state_dict": theirs.state_dict()}, tmp_path / "best.pth")
    (tmp_path / "model.safetensors").unlink()
    assert torch.equal(load(spec, weights=tmp_path / "best.pth").module.lm_head.weight, theirs.lm_head.weight)
    with pytest.raises(Missing, match=r"--weights FILE.*--weights none"):
        load(spec)


@pytest.mark.parametrize("model_type", ["own", "bert"])
def test_a_models_own_code_is_never_run(tmp_path, model_type):
    classes = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    settings = {"model_type": model_type, "architectures": ["Own"], "auto_map": classes}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    for args in ({}, {"trust_remote_code": True}):
        with pytest.raises(BadInput, match="never run"):
            load(f"hf:{tmp_path}", args=args)
    assert not (tmp_path / "ran").exists()


def test_a_folder_without_a_tokenizer_takes_no_text(tmp_path):
    model = load(tiny.saved(tmp_path, "BertModel", vocab_size=9, **BERT)[0])
    assert model.text is None
    assert run(model, model.example()).last_hidden_state.shape == (1, 8, 16)


def test_an_encoder_with_a_decoder(tmp_path):
    settings = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": 0}
    words = tiny.tokenizer("$A </s>", pad_token="[PAD]")
    spec, theirs = tiny.saved(tmp_path, "T5ForConditionalGeneration", words, vocab_size=12, **settings)
    model = load(spec)
    logits = theirs(torch.tensor([[4, 6, 3]]), decoder_input_ids=torch.tensor([[0]])).logits
    assert torch.equal(probabilities(model, ["a dog"]), logits[:, 0].softmax(1))
    assert list(model.labels) == [*WORDS, "<unused 11>"]
    assert_padding_changes_nothing(model)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ViTImageProcessor", {"image_mean": [0.4, 0.5, 0.6], "size": {"height": 32, "width": 32}}),
        ("MobileViTImageProcessor", {"size": {"shortest_edge": 32}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_images_go_through_the_models_processor_and_back(tmp_path, kind, options):
    processor = getattr(transformers, kind)(**options)
    model = load(tiny.saved(tmp_path, "ViTForImageClassification", processor, image_size=32, **BERT)[0])
    assert torch.equal(model.image([photo()]).args[0], processor(photo(), return_tensors="pt").pixel_values)
    assert np.array_equal(model.image.pixels(model.image([photo(32, 32)]).args[0])[0], photo(32, 32))
    assert run(model, model.example()).logits.shape == (1, 2)


def test_sound(tmp_path):
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    sizes = {f"{part}_{key}": 1 for part in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
    ids = {"vocab_size": 11, "pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 2}
    kind = "WhisperForConditionalGeneration"
    spec, theirs = tiny.saved(tmp_path, kind, extractor, d_model=8, max_source_positions=50, **sizes, **ids)
    model, wave = load(spec), np.sin(np.arange(9000, dtype=np.float32))
    features = extractor(wave, sampling_rate=16000, return_tensors="pt").input_features
    expected = theirs(features, decoder_input_ids=torch.tensor([[2]])).logits
    feed = model.sound([wave], 16000)
    assert torch.equal(feed.kwargs["input_features"], features)
    torch.testing.assert_close(run(model, feed).logits, expected)
    assert run(model, model.example()).logits.shape == (1, 1, 11)
    with pytest.raises(TooLarge, match=r"lasts 1\.125 s and the model takes 1 s"):
        model.sound([np.tile(wave, 2)], 16000)
    with pytest.raises(BadInput, match="resample"):
        model.sound([wave], 44100)


def test_a_tokenizer_for_ones_own_model(tmp_path):
    tiny.tokenizer().save_pretrained(tmp_path)
    config = {"tokenizer": tmp_path / "tokenizer.json", "max_tokens": 7}
    table = nn.Sequential(nn.Embedding(11, 11))
    model = loading.adopt(table, model_config(**config))
    assert model.text(["a dog"]).args[0].tolist() == [[2, 4, 6]]
    with pytest.raises(BadInput, match="no attention_mask"):
        model.text(PROMPTS)
    with pytest.raises(TooLarge):
        model.text(["a " * 7])
    assert_padding_changes_nothing(loading.adopt(table, model_config(**config, predicts="next_token")))
