"""Small files and models that the tests make for themselves."""

import io

import numpy as np
import torch
from PIL import Image

WORDS = ["[PAD]", "[UNK]", "<s>", "</s>", "a", "cat", "dog", "sat", "on", "the", "mat"]
BERT = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def photo(width=90, height=60, seed=0):
    """Smooth colours with no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def run(model, feed):
    with torch.no_grad():
        return model.module(*feed.args, **feed.kwargs)


def tokenizer(template="<s> $A", **options):
    import tokenizers
    import transformers

    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({w: i for i, w in enumerate(WORDS)}, unk_token="[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    words.post_processor = tokenizers.processors.TemplateProcessing(template, special_tokens=[("<s>", 2), ("</s>", 3)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, bos_token="<s>", eos_token="</s>", **options)


def saved(folder, kind, *parts, **settings):
    """Saves a new transformers model of that class with its tokenizer or processor. Gives the spec and the model."""
    import transformers

    torch.manual_seed(1)
    kind = getattr(transformers, kind)
    module = kind(kind.config_class(**settings)).eval()
    for part in (module, *parts):
        part.save_pretrained(folder)
    return f"hf:{folder}", module


def gpt2(folder, side="right"):
    """With no pad token, like the real one."""
    settings = {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 12, "bos_token_id": 2, "eos_token_id": 3}
    parts = tokenizer(padding_side=side)
    return saved(folder, "GPT2LMHeadModel", parts, vocab_size=len(WORDS), initializer_range=0.5, **settings)


def bert(folder, kind="BertForSequenceClassification", side="right", **settings):
    parts = tokenizer("<s> $A </s>", pad_token="[PAD]", padding_side=side)
    settings |= {"vocab_size": len(WORDS), "max_position_embeddings": 12, "initializer_range": 0.5}
    return saved(folder, kind, parts, **BERT, **settings)
