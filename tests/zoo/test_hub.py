"""Pretrained transformers models, which are downloaded on the first run."""

import numpy as np
import pytest
import torch
import transformers as hf

import layerscope as ls
from tests.zoo.comparison import CAT, PHOTOS, compare

PROMPTS = ["translate English to German: The house is wonderful.", "Thank you very", "One two three four five"]


def compare_images(name, kind, photos, blocks):
    inputs = hf.AutoImageProcessor.from_pretrained(name)(photos, return_tensors="pt")
    return compare(f"hf:{name}", photos, kind.from_pretrained(name), kwargs=inputs, blocks=blocks)


def compare_prompts(name, kind, blocks, **more):
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    inputs = tokenizer(PROMPTS, padding=True, return_tensors="pt", return_token_type_ids=False)
    return compare(f"hf:{name}", ls.text(PROMPTS), kind.from_pretrained(name), kwargs={**inputs, **more}, blocks=blocks)


def test_vit():
    name = "google/vit-base-patch16-224"
    blocks = {"vit.embeddings": "NTC", "vit.layers.0": "NTC", "vit.layers.11": "NTC", "classifier": "NC"}
    top = compare_images(name, hf.AutoModelForImageClassification, PHOTOS, blocks).top(5)
    expected = hf.pipeline("image-classification", name, device="cpu")(CAT)
    assert [(each.label, pytest.approx(each.probability, abs=1e-5)) for each in top] == [
        (each["label"], each["score"]) for each in expected
    ]


def test_dinov2():
    blocks = {"embeddings": "NTC", "encoder.layer.0": "NTC", "encoder.layer.11": "NTC"}
    assert compare_images("facebook/dinov2-small", hf.AutoModel, PHOTOS, blocks).probabilities is None


def test_detr():
    blocks = {"model.input_projection": "NCHW", "model.encoder.layers.5": "NTC", "model.decoder.layers.5": "NTC"}
    photos = [CAT.crop((0, 0, 330, 300))]
    assert (
        compare_images("facebook/detr-resnet-50", hf.AutoModelForObjectDetection, photos, blocks).probabilities is None
    )


def test_gpt2():
    blocks = {"transformer.wte": "NTC", "transformer.h.0": "NTC", "transformer.h.5.mlp": "NTC"}
    prediction = compare_prompts("distilbert/distilgpt2", hf.AutoModelForCausalLM, blocks, use_cache=False)
    assert prediction.top(1, sample=1)[0].label == " much"


def test_distilbert():
    blocks = {"distilbert.embeddings": "NTC", "distilbert.transformer.layer.5": "NTC"}
    assert compare_prompts("distilbert/distilbert-base-uncased", hf.AutoModelForMaskedLM, blocks).probabilities is None


def test_t5():
    blocks = {"encoder.block.0/0": "NTC", "encoder.final_layer_norm": "NTC", "decoder.block.5/0": "NTC"}
    start = torch.zeros(len(PROMPTS), 1, dtype=torch.int64)
    more = {"decoder_input_ids": start, "use_cache": False}
    assert compare_prompts("google-t5/t5-small", hf.AutoModelForSeq2SeqLM, blocks, **more).top(1)[0].label == " Das"


def test_whisper():
    name, wave = "openai/whisper-tiny", np.sin(np.arange(32000, dtype=np.float32) / 9) / 4
    theirs = hf.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    inputs = hf.AutoFeatureExtractor.from_pretrained(name)(wave, sampling_rate=16000, return_tensors="pt")
    inputs = {**inputs, "decoder_input_ids": torch.tensor([[theirs.config.decoder_start_token_id]]), "use_cache": False}
    blocks = {"model.encoder.conv2": "NCL", "model.encoder.layers.3": "NTC", "model.decoder.layers.3": "NTC"}
    prediction = compare(f"hf:{name}", ls.audio(wave, rate=16000), theirs, kwargs=inputs, blocks=blocks)
    assert prediction.top(1)[0].label.startswith("<|")
