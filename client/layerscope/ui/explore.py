"""One pass over an input: the prediction, and each layer's statistics, picture and values."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from starlette.responses import Response

import layerscope as ls
from layerscope.ui import replies
from layerscope.ui.backend import Backend, exactly, keywords, picture_options
from layerscope.ui.cache import Cache
from layerscope.ui.cells import cell
from layerscope.ui.drawing import Drawing
from layerscope.ui.fields import Fields
from layerscope.ui.question import Question
from layerscope.ui.replies import Json

_CLASSES = 5


class Explore:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._drawing = Drawing()
        self._arrays: Cache[ls.Results[np.ndarray]] = Cache(256 << 20)
        self._fetching = threading.Lock()

    def measure(self, fields: Fields) -> Response:
        question = Question.read(self._backend, fields)

        def items(calls: ExitStack) -> Iterator[Json]:
            layers = ["@input", *["*"] * bool(question.net.layers(timeout=self._backend.timeout)), "@output"]
            # Each input has a pass of its own, so that no padding gets into its statistics.
            for sample in range(len(question)):
                for result in calls.enter_context(question.only(sample).inspect(ls.stats(layers, dead=True))):
                    yield {"sample": sample, "stats": replies.statistics(result.value), "layout": result.layout}

        return replies.Lines(items)

    def predict(self, fields: Fields) -> Json:
        question = Question.read(self._backend, fields)
        net, samples = question.net, []
        for each in map(question.only, range(len(question))):
            plain = net.predict(each.x, timeout=self._backend.timeout)
            samples.append(_classes(plain, net.predict(each.x, **each.call) if each.off else None))
        return {"samples": samples}

    def grid(self, fields: Fields) -> Json:
        question, name = Question.read(self._backend, fields), fields.one("layer", str)
        options = _options(question, fields)
        grid = self._drawing.grid(question, name, options)
        self.ahead(fields)
        each, edits = "map(ls.text, x.prompts)" if question.prompts else "x", question.edits_text
        single = f"stats = net.stats(x, layer, dead=True{edits})"
        python = question.python(
            f"layer = {exactly(name)!r}",
            f"net.grids(x, layer{keywords(options)}{edits}).save('layer.png')",
            f"arrays = net.activations(x, layer{edits})",
            f"stats = [net.stats(one, layer, dead=True{edits}) for one in {each}]" if len(question) > 1 else single,
        )
        return {"picture": replies.picture(name, grid), "python": python}

    def ahead(self, fields: Fields) -> Json:
        question = Question.read(self._backend, fields)
        self._drawing.draw_ahead(question, fields.many("ahead", str, 128), _options(question, fields))
        return {}

    def value(self, fields: Fields) -> Json:
        return cell(self._activations(fields), fields.one("layer", str), fields)

    def array(self, fields: Fields) -> Response:
        name = fields.one("layer", str)
        return replies.array_file(name, self._activations(fields)[name])

    def _activations(self, fields: Fields) -> ls.Results[Any]:
        question, name = Question.read(self._backend, fields), fields.one("layer", str)
        with self._fetching:  # A moving pointer asks many times before the first answer.
            if (results := self._arrays.get((question, name))) is None:
                results = question.inspect(ls.tensors(exactly(name)), until=name).collect()
                self._arrays.put((question, name), results, sum(each.nbytes for each in results.values()))
        if name not in results:
            raise ls.NotFound.among("tensor", name, results)
        return results


def _options(question: Question, fields: Fields) -> dict[str, Any]:
    return picture_options(fields) | ({"samples": [0, 1]} if len(question) > 1 else {})


def _classes(plain: ls.Prediction, edited: ls.Prediction | None) -> list[Json]:
    """The top classes. An edit leaves them in their places, but for a new leader, which takes the last."""
    if plain.probabilities is None:
        return []
    shown, now = plain.top(_CLASSES), edited or plain
    assert now.probabilities is not None
    if (leader := now.top(1)[0]).id not in [each.id for each in shown]:
        shown[-1] = leader
    rows = []
    for each in shown:
        before, after = replies.numbers(np.array([plain.probabilities[0, each.id], now.probabilities[0, each.id]]))
        rows.append({"id": each.id, "label": each.label, "probability": after, "before": before if edited else None})
    return rows
