"""The number whose gradient is taken."""

from collections.abc import Sequence
from typing import Any

import torch

from layerscope.errors import InvalidInput, NotFound
from layerscope.options import Reduction
from layerscope.v1 import steering_pb2
from layerscope_models.loaded import LoadedModel
from layerscope_models.prediction import class_scores
from layerscope_server.capture.hooks import Call
from layerscope_server.inputs.batch import Batch
from layerscope_server.named import Named
from layerscope_server.probes.reduction import real_tokens
from layerscope_server.steering.edits import locate, take


def find_class(labels: Sequence[str] | None, text: str) -> int:
    """By its exact label; failing that, whatever the case and spacing; failing that, by one of its synonyms."""
    if not labels:
        raise InvalidInput(f"the model has no labels to find {text!r} among; give the target's index")
    word = text.strip().casefold()
    for matches in (
        lambda label: label == text,
        lambda label: label.strip() == text.strip(),
        lambda label: label.strip().casefold() == word,
        lambda label: word in (each.strip() for each in label.casefold().split(",")),
    ):
        if len(found := [index for index, label in enumerate(labels) if matches(label)]) > 1:
            choices = ", ".join(f"{index} ({labels[index]!r})" for index in found[:6])
            raise InvalidInput(f"target={text!r} fits several classes; give one of the indices {choices}")
        if found:
            return found[0]
    raise NotFound.among("class or token", text, labels)


class Target:
    def __init__(self, message: steering_pb2.Target, model: LoadedModel) -> None:
        self.layer = message.channel.layer if message.HasField("channel") else None
        """Where it is a channel, `watch` has to be shown this tensor."""
        self.classes: torch.Tensor | None = None
        """Where it is a class, the one of each sample, once `values` has run."""
        self._model = model
        self._where: Reduction = {"channels": [message.channel.channel]}
        if message.channel.HasField("token"):
            self._where["tokens"] = [message.channel.token]
        self._named = [
            find_class(model.labels, each.label) if each.HasField("label") else each.index
            for each in message.classes.classes
        ]
        self._seen: dict[str, torch.Tensor] = {}

    def watch(self, named: Named, _: Call) -> torch.Tensor:
        part, picks = locate(named, self._where)
        values, real = take(named.tensor, picks), real_tokens(part)
        values = values if real is None else values.where(real, 0)
        by_sample = values.movedim(part.axes.index("N"), 0) if "N" in part.axes else values[None]
        self._seen[named.name] = by_sample[..., None].flatten(1).sum(1)
        return named.tensor

    def values(self, output: Any, batch: Batch, row_width: int | None) -> torch.Tensor:
        """Its value for each sample, once the pass has ended."""
        if self.layer is not None:
            seen, self._seen = self._seen, {}
            if self.layer not in seen and len(seen) != 1:
                raise NotFound.among("single tensor", self.layer, seen)
            return seen[self.layer] if self.layer in seen else next(iter(seen.values()))
        scores = class_scores(self._model, output, batch.mask, batch.size)
        if scores is None:
            raise InvalidInput("the model gives no class scores to differentiate; pass target=ls.channel(layer, index)")
        (count, classes), shapes = scores.shape, [tensor.shape for _, tensor in batch.tensors()]
        unbatched = count == row_width or (len(shapes) == 1 and count not in shapes[0][:2])
        if classes == 1 and count > 1 and not batch.size and unbatched:
            raise InvalidInput(
                f"the model gives {count} scores, and the input does not look like {count} samples; "
                "if they are one sample's classes, give the input a batch axis, as in x[None]"
            )
        if len(self._named) not in (0, 1, count):
            raise InvalidInput(f"there are {len(self._named)} targets for {count} samples; give one, or one for each")
        if max(self._named, default=0) >= classes:
            raise InvalidInput(f"target={max(self._named)} is out of range; the model has classes 0 to {classes - 1}")
        self.classes = (
            torch.tensor(self._named, device=scores.device).expand(count) if self._named else scores.argmax(1)
        )
        return scores.gather(1, self.classes[:, None])[:, 0]
