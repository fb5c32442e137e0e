"""Saliency (Simonyan et al.) and integrated gradients (Sundararajan et al.), at the input or its word embeddings."""

from dataclasses import replace

import numpy as np
import torch

from layerscope.errors import InvalidInput
from layerscope.v1 import steering_pb2
from layerscope.views.text import shape_text
from layerscope_server.explain.slopes import Question, Slopes, only, widened
from layerscope_server.inputs.batch import Batch
from layerscope_server.layout.axes import Layout
from layerscope_server.named import Named
from layerscope_server.naming.names import tensor_name
from layerscope_server.naming.nested import map_tensors
from layerscope_server.probes.reduction import real_tokens, reduce
from layerscope_server.steering.edits import Edit

_STEP_VALUES = 1 << 20  # Steps share a pass up to this many input values: six images of 224 × 224.


def _embeddings(question: Question, ids: torch.Tensor) -> str | None:
    """The output of the first embedding that is given these ids."""
    if not any(isinstance(site.module, torch.nn.Embedding) for site in question.resident.tree.sites[1:]):
        return None
    found: list[str] = []

    def note(named: Named) -> None:
        given = named.tensor.flatten()
        if any(torch.equal(given, each.flatten().to(given.dtype)) for each in (ids, ids.transpose(0, -1))):
            found.append(named.name.partition("@")[0])

    question.visit(["type=Embedding@input"], note)
    return found[0] if found else None


def _origin(question: Question) -> str:
    """The first argument that holds floats, or that an embedding turns into floats."""
    for keys, tensor in question.batch.tensors():
        if tensor.is_floating_point():
            return tensor_name("", 0, True, keys)
        if name := _embeddings(question, tensor):
            return name
    raise InvalidInput("the input holds no floats, and no nn.Embedding reads it; use gradcam with layer=")


def _summed(named: Named, values: torch.Tensor) -> Named:
    """One number for each token where the values are those of embeddings, and zero at padding."""
    axes = named.layout.axes
    if named.is_input:
        return replace(named, tensor=values)
    values, axes = values.where(_real(named), 0).sum(-1), axes[:-1]
    return replace(named, tensor=values.T if axes == "TN" else values, layout=Layout("NT" if axes == "TN" else axes))


def _real(named: Named) -> torch.Tensor:
    real = None if named.is_input else real_tokens(reduce(named, {}))
    return named.tensor.new_ones((), dtype=torch.bool) if real is None else real


def saliency(question: Question) -> tuple[Slopes, Named]:
    name = _origin(question)
    slopes = question.slopes([only(name)])
    return slopes, _summed(slopes.values[name], slopes.gradients[name].abs())


def _baseline(question: Question, named: Named, other: Batch | None) -> torch.Tensor:
    """Padding stays as it is, so that the tokens account for the whole change."""
    found = [torch.zeros_like(named.tensor)]
    if other:
        replace(question, batch=other).visit([only(named.name)], lambda each: found.append(each.tensor.clone()))
    start, shape = widened(found[-1]), named.tensor.shape
    axis = max(named.layout.axes.find("N"), 0)
    if start.shape not in (shape, (*shape[:axis], 1, *shape[axis + 1 :])):
        raise InvalidInput(
            f"the baseline gives {shape_text(start.shape)} at {named.name}, and the input {shape_text(shape)}; "
            "give one of the same size, with one sample or as many"
        )
    return start.where(_real(named), named.tensor)


def _copies(question: Question, named: Named, count: int) -> int:
    """How many steps may share a pass. Edits count samples, so with them each step has its own."""
    batch = question.batch
    stacks = named.layout.axes[0] == "N" and all(each.shape[:1] == (count,) for _, each in batch.tensors())
    lists = any(isinstance(each, list) for each in (*batch.feed.args, *batch.feed.kwargs.values()))
    return max(1, _STEP_VALUES // named.tensor.numel()) if stacks and not lists and not question.plan.edits else 1


def _repeated(batch: Batch, copies: int) -> Batch:
    feed = batch.feed
    args, kwargs, mask = map_tensors((feed.args, feed.kwargs, feed.mask), lambda each: torch.cat([each] * copies))
    feed = replace(feed, args=args, kwargs=kwargs, mask=mask, tokens=feed.tokens and feed.tokens * copies)
    return replace(batch, feed=feed, size=batch.size and batch.size * copies)


def _at(question: Question, first: Slopes, name: str, points: list[torch.Tensor]) -> Slopes:
    """The pass with `points`, one after another along the batch, in the tensor's place."""
    target = question.plan.target
    if first.classes is not None:  # The top class changes along the way, and the target must not.
        target = steering_pb2.Target()
        for index in first.classes.tolist() * len(points):
            target.classes.classes.add(index=index)
    edits = [*question.plan.edits, Edit([only(name)], {}, "patch", torch.cat(points))]
    batch = _repeated(question.batch, len(points)) if len(points) > 1 else question.batch
    moved = replace(question, batch=batch, plan=replace(question.plan, target=target, edits=edits))
    return moved.slopes([only(name)], values=False)


def integrated_gradients(question: Question, steps: int, other: Batch | None) -> tuple[Slopes, Named, torch.Tensor]:
    """The pass, the attributions, and the target's value at the baseline."""
    name = _origin(question)
    first = question.slopes([only(name)])
    named = first.values[name]
    start = _baseline(question, named, other)
    line, total = named.tensor - start, torch.zeros_like(named.tensor)
    nodes, weights = np.polynomial.legendre.leggauss(steps)
    copies = _copies(question, named, len(first.scores))
    for at in range(0, steps, copies):
        points = [start + (1 + node) / 2 * line for node in nodes[at : at + copies].tolist()]
        gradients = _at(question, first, name, points).gradients[name].chunk(len(points))
        for gradient, weight in zip(gradients, weights[at : at + copies].tolist(), strict=True):
            total.add_(gradient, alpha=weight / 2)
    return first, _summed(named, total * line), _at(question, first, name, [start]).scores
