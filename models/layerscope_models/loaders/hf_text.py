"""Prompts, through a transformers tokenizer, for a model of that library or for someone's own."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from layerscope_models.errors import BadInput, Missing, TooLarge, cause
from layerscope_models.loaded import Feed, LoadedModel, TokenLimits
from layerscope_models.loaders.hf_head import complete, first_position, is_transformers, keywords
from layerscope_models.loaders.quiet import quiet
from layerscope_models.paths import expanded

# No text averages this many characters a token, so a longer prompt is refused without being read.
_LONGEST_TOKEN = 100
# A tokenizer with no limit reports 1e30.
_NO_LIMIT = 10**9
_BYTES = {letter: byte for byte, letter in bytes_to_unicode().items()}


def load_tokenizer(name: str, **where: Any) -> Any:
    path = expanded(name)
    try:
        with quiet():
            if path.is_file():
                return transformers.PreTrainedTokenizerFast(tokenizer_file=str(path))
            return transformers.AutoTokenizer.from_pretrained(
                path if path.is_dir() else name, trust_remote_code=False, **where
            )
    except Exception as error:
        raise Missing(
            f"cannot load the tokenizer {name!r} ({cause(error)}): "
            "set tokenizer to a hub name, a folder or a tokenizer.json"
        ) from error


def with_tokenizer(model: LoadedModel, tokenizer: Any, max_tokens: int | None) -> LoadedModel:
    own = model.limits.get("input_ids", TokenLimits()).length or tokenizer.model_max_length
    limit = min(own, max_tokens or own) if model.limits else max_tokens or own
    prompts = Prompts(tokenizer, model, limit if limit < _NO_LIMIT else None)
    model = replace(model, text=prompts, example=lambda: prompts(["Hello world"]))
    if model.predicts in ("next_token", "next_decoder_token"):
        module: Any = model.module
        size = module.config.get_text_config(decoder=True).vocab_size if is_transformers(module) else len(tokenizer)
        model = replace(model, labels=Vocabulary(prompts, size))
    return model


class Prompts:
    """Pads so that each prompt gives what it would give alone."""

    def __init__(self, tokenizer: Any, model: LoadedModel, limit: int | None) -> None:
        self._tokenizer, self._limit = tokenizer, limit
        self.vocabulary = len(tokenizer)
        self._module: Any = model.module
        self._takes = keywords(model.module)
        self._causal = model.predicts == "next_token"
        # A fast tokenizer keeps its padding and truncation settings in itself, and resets them in each call.
        self._lock = threading.Lock()
        settings = getattr(model.module, "config", None)
        own_pad = getattr(settings, "pad_token_id", None)
        pads = (own_pad, tokenizer.pad_token_id, tokenizer.eos_token_id, 0)
        self._pad = next(pad for pad in pads if pad is not None and 0 <= pad < self.vocabulary)
        # Left padding moves every position, so it is kept only where that can be undone or is expected.
        movable = self._causal and {"position_ids", "attention_mask"} <= self._takes
        self._left = tokenizer.padding_side == "left" and (movable or getattr(settings, "model_type", "") == "xlnet")

    def __call__(self, prompts: Sequence[str]) -> Feed:
        rows = [self._encode(number, prompt) for number, prompt in enumerate(prompts)]
        ids = self._padded([row["input_ids"] for row in rows], self._pad)
        mask = self._padded([[1] * len(row["input_ids"]) for row in rows], 0)
        inputs = {"input_ids": ids}
        if "attention_mask" in self._takes:
            inputs["attention_mask"] = mask
        elif not mask.all() and not self._causal:
            raise BadInput(
                "these prompts differ in length, and the model's forward has no attention_mask to hide padding: "
                "send them one at a time"
            )
        if "token_type_ids" in self._takes and "token_type_ids" in rows[0]:
            inputs["token_type_ids"] = self._padded([row["token_type_ids"] for row in rows], 0)
        library = is_transformers(self._module)
        if self._left and "position_ids" in self._takes:
            inputs["position_ids"] = (mask.cumsum(1) - 1).clamp(min=0) + (library and first_position(self._module))
        feed = complete(self._module, inputs) if library else Feed((inputs.pop("input_ids"),), inputs)
        return replace(feed, tokens=[self.readable(row) for row in ids.tolist()], mask=mask.bool())

    def readable(self, ids: Sequence[int]) -> list[str]:
        with self._lock:
            pieces = self._tokenizer.convert_ids_to_tokens(list(ids))
            texts = self._tokenizer.decode([[each] for each in ids], clean_up_tokenization_spaces=False)
        return [_readable(piece, text) for piece, text in zip(pieces, texts, strict=True)]

    def _encode(self, number: int, prompt: str) -> dict[str, list[int]]:
        if self._limit and len(prompt) > self._limit * _LONGEST_TOKEN:
            raise self._too_long(number, f"{len(prompt)} characters")
        with self._lock:
            row = dict(self._tokenizer(prompt, truncation=False, return_special_tokens_mask=True, verbose=False))
        ids, added = row["input_ids"], row["special_tokens_mask"]
        # The tokenizer adds its start and end tokens even to a prompt that has them.
        start = int(added[:2] == [1, 0] and ids[0] == ids[1])
        stop = len(ids) - int(added[-2:] == [0, 1] and ids[-1] == ids[-2])
        if not ids:
            raise BadInput(f"prompt {number} has no tokens: send some text")
        if self._limit and stop - start > self._limit:
            raise self._too_long(number, f"{stop - start} tokens")
        return {key: values[start:stop] for key, values in row.items()}

    def _too_long(self, number: int, size: str) -> TooLarge:
        return TooLarge(f"prompt {number} has {size} and the model takes {self._limit} tokens: shorten or split it")

    def _padded(self, rows: list[list[int]], pad: int) -> torch.Tensor:
        side = "left" if self._left else "right"
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], True, pad, side)

    def __str__(self) -> str:
        limit = f", at most {self._limit} tokens" if self._limit else ""
        return f"{type(self._tokenizer).__name__}, padded on the {'left' if self._left else 'right'}{limit}"


class Vocabulary(Sequence[str]):
    """A language model's labels, decoded when they are first read."""

    def __init__(self, prompts: Prompts, size: int) -> None:
        self._prompts, self._size = prompts, size

    @cached_property
    def _labels(self) -> list[str]:
        known = self._prompts.readable(range(min(self._size, self._prompts.vocabulary)))
        # A model's table is often rounded up past its tokenizer's.
        return known + [f"<unused {index}>" for index in range(len(known), self._size)]

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, index: Any) -> Any:
        return self._labels[index]


def _readable(piece: str | None, text: str) -> str:
    if piece and (not text or "\N{REPLACEMENT CHARACTER}" in text) and piece != "▁":
        return _as_escapes(piece) if text else piece
    # SentencePiece drops the space at the start of whatever it decodes.
    return f" {text}" if piece and piece.startswith("▁") and not text.startswith(" ") else text


def _as_escapes(piece: str) -> str:
    """Part of a character, as its bytes. Byte-level vocabularies spell each byte as a letter, which would mislead."""
    if not set(piece) <= _BYTES.keys():
        return piece
    return bytes(_BYTES[letter] for letter in piece).decode(errors="backslashreplace")
