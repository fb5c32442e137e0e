"""One explanation, from its request to its values, picture and facts."""

from dataclasses import replace

import torch

from layerscope.errors import InvalidInput, LimitExceeded
from layerscope.v1 import explain_pb2, service_pb2
from layerscope.views.why.explanation import Evidence, draw_explanation
from layerscope_models.prediction import classify
from layerscope_server.capture.passes import Pass
from layerscope_server.delivery.outbox import Outbox
from layerscope_server.explain.answers import Answer, picture_options
from layerscope_server.explain.gradcam import gradcam
from layerscope_server.explain.inputs import integrated_gradients, saliency
from layerscope_server.explain.slopes import Question, Slopes
from layerscope_server.hosting.catalogue import Catalogue
from layerscope_server.inputs.blobs import Blobs
from layerscope_server.inputs.reading import read_batch
from layerscope_server.layout.axes import Layout
from layerscope_server.named import Named
from layerscope_server.naming.selectors import check_selectors
from layerscope_server.steering.plan import read_plan

_STEPS, _MOST_STEPS = 50, 1000
_METHODS = {0: "gradcam"} | {
    number: name.removeprefix("METHOD_").lower() for name, number in explain_pb2.Explain.Method.items() if number
}
_OPTION_OF = {"layer": "gradcam", "steps": "integrated_gradients", "baseline": "integrated_gradients"}


def _method(asked: explain_pb2.Explain) -> str:
    if (method := _METHODS.get(asked.method)) is None:
        raise InvalidInput(f"method {asked.method} is unknown to this server; use one of {_METHODS}")
    for field, _ in asked.ListFields():
        if (owner := _OPTION_OF.get(field.name, method)) != method:
            raise InvalidInput(f"{method} has no use for {field.name}=; leave it out, or use {owner}")
    if asked.HasField("steps") and not 1 <= asked.steps <= _MOST_STEPS:
        error = LimitExceeded if asked.steps else InvalidInput
        raise error(f"steps={asked.steps} is out of range; give 1 to {_MOST_STEPS:,}")
    if asked.HasField("layer") and (asked.layer[:1] in "!" or "*" in asked.layer or asked.layer.endswith("@grad")):
        raise InvalidInput(f"layer={asked.layer!r} is not one tensor; name one, as in 'layer4', or leave it out")
    return method


def _facts(question: Question, slopes: Slopes, named: Named, start: torch.Tensor | None) -> explain_pb2.ExplainFacts:
    resident, batch = question.resident, question.batch
    facts = explain_pb2.ExplainFacts(layer=named.name)
    samples = [facts.samples.add(score=score) for score in slopes.scores.tolist()]
    if slopes.classes is None:
        channel = question.plan.target.channel
        for sample in samples:
            sample.label = f"channel {channel.channel} of {channel.layer}"
    else:
        running, labels = Pass(resident, question.outbox.check), resident.loaded.labels or ()
        classes = classify(
            resident.loaded, slopes.output, batch.mask, lambda: running.run(batch.copy().feed), samples=batch.size
        )
        assert classes
        chances = classes.probabilities.gather(1, slopes.classes[:, None])[:, 0].tolist()
        for sample, index, chance in zip(samples, slopes.classes.tolist(), chances, strict=True):
            sample.index, sample.probability = index, chance
            sample.label = labels[index] if index < len(labels) else f"class {index}"
    by_sample = torch.atleast_1d(named.tensor).movedim(max(named.layout.axes.find("N"), 0), 0)
    # A model that makes several rows of one sample, as of its crops, has no sum to hold against each row's score.
    if start is not None and len(samples) in (1, len(by_sample)):
        by_sample = by_sample.reshape(len(samples), -1)
        for sample, total, before in zip(samples, by_sample.double().sum(1).tolist(), start.tolist(), strict=True):
            sample.baseline_score, sample.completeness_error = before, total - (sample.score - before)
    return facts


def run_explain(catalogue: Catalogue, request: service_pb2.InspectRequest, blobs: Blobs, outbox: Outbox) -> None:
    asked, limits = request.explain, catalogue.limits
    method, options = _method(asked), picture_options(request, asked.picture, limits)
    check_selectors([asked.layer], limits)
    with catalogue.residency.use(asked.forward.model, outbox.check) as resident:
        resident.require_passes()
        batch = read_batch(resident, asked.forward.input, blobs)
        question = Question(resident, batch, outbox, read_plan(resident, asked.forward.steering, blobs))
        other = read_batch(resident, asked.baseline, blobs) if asked.HasField("baseline") else None
        answer, start = Answer(resident, batch, outbox, limits), None
        if method == "gradcam":
            slopes, named = gradcam(question, asked.layer or None)
        elif method == "saliency":
            slopes, named = saliency(question)
        else:
            slopes, named, start = integrated_gradients(question, asked.steps or _STEPS, other)
        facts = _facts(question, slopes, named, start)
    values = named.tensor.cpu()
    photos = named.pixels() if named.pixels else None
    answer.array(0, replace(named, name="values", tensor=values))
    if not asked.skip_picture:
        evidence = Evidence(method, facts, values.numpy(), named.layout.axes, photos, named.tokens, answer.untrained)
        answer.picture(0, "picture", lambda: draw_explanation(evidence, options))
    elif photos is not None:
        answer.array(0, Named("photos", torch.from_numpy(photos), Layout("NHWC")))
    answer.facts(0, facts)
