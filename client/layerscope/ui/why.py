"""What a prediction rests on, and where tokens look. Each answers for one of the inputs."""

from typing import Any

from starlette.responses import Response

import layerscope as ls
from layerscope.ui import replies
from layerscope.ui.backend import Backend, keywords
from layerscope.ui.fields import Fields
from layerscope.ui.question import Question
from layerscope.ui.replies import Json

_ROLLOUT = "rollout"


class Why:
    """With `"array": true`, a request gives the values in place of the picture."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def gradcam(self, fields: Fields) -> Json | Response:
        question, options = self._read(fields, "target")
        found = question.net.explain(question.x, "gradcam", **options, **question.call)
        if fields.maybe("array", bool):
            return replies.array_file("gradcam", found.values)
        arguments = keywords(options) + question.edits_text
        return {
            "picture": replies.picture("gradcam", found.grid),
            "layer": found.layer,
            "target": found.targets[0].id,
            "label": found.targets[0].label,
            "python": question.python(f"net.explain(x, 'gradcam'{arguments}).save('gradcam.png')"),
        }

    def attention_layers(self, fields: Fields) -> Json:
        question, _ = self._read(fields)
        try:
            found = question.net.attention(question.x, arrays=False, pictures=False, **question.call)
        except (ls.NotFound, ls.InvalidInput):  # It has no attention. A bad input is reported by the other calls.
            return {"names": []}
        patches = found.patches._asdict() if found.patches else None
        return {"names": found.names, "tokens": found.tokens and found.tokens[0], "patches": patches}

    def attention(self, fields: Fields) -> Json | Response:
        question, options = self._read(fields, "query")
        name, as_array = fields.one("layer", str), bool(fields.maybe("array", bool))
        # The rollout comes with any layer, and runs through them all.
        layer = fields.one("last", str) if name == _ROLLOUT else name
        found = question.net.attention(
            question.x, layer, arrays=as_array, pictures=not as_array, **options, **question.call
        )
        if (array := found.rollout if name == _ROLLOUT else found.get(name)) is not None:
            return replies.array_file(name, array)
        if (grid := found.rollout_grid if name == _ROLLOUT else found.grids.get(name)) is None:
            raise ls.NotFound(f"this model gives no {name}; pick one of its attention layers")
        picked = "rollout_grid" if name == _ROLLOUT else f"grids[{name!r}]"
        python = question.python(
            f"attention = net.attention(x, {layer!r}{keywords(options)}{question.edits_text})",
            f"attention.{picked}.save('attention.png')",
        )
        return {"picture": replies.picture(name, grid), "python": python}

    def _read(self, fields: Fields, *numbers: str) -> tuple[Question, dict[str, Any]]:
        question = Question.read(self._backend, fields).only(fields.maybe("sample", int) or 0)
        return question, {key: value for key in (*numbers, "width") if (value := fields.maybe(key, int)) is not None}
