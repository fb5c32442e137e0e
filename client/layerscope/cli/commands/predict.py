"""`layerscope predict`."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from typer import Exit, Option

import layerscope as ls
from layerscope.cli.failures import complain
from layerscope.cli.flags import Json, ModelName
from layerscope.cli.flags.inputs import Inputs, Samples
from layerscope.cli.flags.steering import Edits
from layerscope.cli.flags.target import Target
from layerscope.cli.outputs import check_output
from layerscope.cli.progress import progress_bar
from layerscope.cli.results import ARRAY, origin_text, print_results
from layerscope.cli.terminal import json_record, note, note_written, print_json, print_table, say
from layerscope.views.files import write_atomic
from layerscope.why.steering import Edit


@dataclass(frozen=True)
class Answer:
    input: str
    classes: Sequence[ls.Class] = ()
    error: ls.Error | None = None

    def to_dict(self) -> dict[str, Any]:
        classes = list(map(json_record, self.classes))
        return {"input": self.input, "classes": classes} | ({"error": str(self.error)} if self.error else {})


@dataclass
class _Run:
    net: ls.Model
    top: int
    timeout: float | None
    edits: Sequence[Edit]
    answers: list[Answer] = field(default_factory=list)
    last: ls.Prediction | None = None

    def add(self, batch: Samples) -> None:
        """One unreadable photo, or one of another shape, does not cost the others their answers."""
        try:
            self.last = prediction = self.net.predict(batch.value, edits=self.edits, timeout=self.timeout)
        except (ls.InvalidInput, ls.LimitExceeded, ls.NotFound) as error:
            if not batch.names:
                raise
            if len(batch.names) == 1:
                self.answers.append(Answer(batch.names[0], error=error))
            else:
                for single in batch.batches(1):
                    self.add(single)
            return
        if prediction.probabilities is None:
            return
        count = len(prediction.probabilities)
        if count != len(batch.names) > 1:  # The rows are not one a sample, so they could not be told apart.
            for single in batch.batches(1):
                self.add(single)
            return
        names = batch.names
        if count != len(names):
            names = [" ".join([*names, f"[{row if names else len(self.answers) + row}]"]) for row in range(count)]
        for row, name in enumerate(names):
            self.answers.append(Answer(name, prediction.top(self.top, sample=row)))

    @property
    def hopeless(self) -> bool:
        """Every input so far has failed for one reason, which then lies with the model."""
        return self.last is None and len(self.answers) > 1 and len({str(each.error) for each in self.answers}) == 1


def predict(
    *,
    model: ModelName,
    inputs: Inputs,
    top: Annotated[
        int | None,
        Option(
            "--top",
            "-k",
            min=1,
            metavar="INTEGER",
            help="Classes to show. Default 5; 1 in a table of 5 or more inputs.",
        ),
    ] = None,
    batch_size: Annotated[int, Option(min=1, metavar="INTEGER", help="Files or prompts in each pass.")] = 16,
    out: Annotated[str | None, Option("--out", "-o", metavar="FILE", help="A .json file to save to.")] = None,
    edits: Edits,
    as_json: Json = False,
    target: Target,
) -> None:
    """An input that cannot be read is reported, the others are answered, and the exit status is 1."""
    check_output(out, (".json",))
    samples, changes = inputs.read(), edits.read()
    if len(samples.items) > batch_size and any(edit.message.where.HasField("samples") for edit in changes):
        raise ls.InvalidInput("an edit's samples= counts within one pass; raise --batch-size to hold all the inputs")
    many = len(samples.items) > 4 and not as_json and out is None
    with target.model(model) as net, progress_bar("Predicting") as advance:
        run = _Run(net, top or (1 if many else 5), target.timeout, changes)
        for index, batch in enumerate(samples.batches(batch_size)):
            advance(index * batch_size, len(samples.items))
            run.add(batch)
            if run.hopeless or (run.last and run.last.probabilities is None):
                break
    errors = [each.error for each in run.answers if each.error]
    if (last := run.last) is None:
        raise errors[0]
    document = asdict(last.origin) | {
        "activation": last.activation,
        "samples": [each.to_dict() for each in run.answers],
        "outputs": {name: ARRAY.facts(each) for name, each in (last.outputs or {}).items() if not last.activation},
    }
    files = [] if out is None else [write_atomic(out, json.dumps(document, indent=1).encode())]
    if as_json:
        print_json(document)
    else:
        print_prediction(last, run.answers)
    if last.probabilities is None:
        note("It is no classifier, so this is one batch's output; save that with `activations -l @output -o out.npz`")
    note_written(files)
    for each in run.answers:
        if each.error:
            complain(f"{each.input}: {each.error}")
    if errors:
        raise Exit(1)


def print_prediction(prediction: ls.Prediction, answers: Sequence[Answer]) -> None:
    say(origin_text(prediction.origin))
    if prediction.probabilities is None and prediction.outputs is not None:
        print_results(prediction.outputs, ARRAY)
        return
    share = "Probability" if prediction.activation == "none" else f"Probability ({prediction.activation})"
    print_table(("Input", share, "Class", "Label"), _rows(answers), right=(share, "Class"))


def _rows(answers: Sequence[Answer]) -> Iterator[Sequence[str]]:
    for answer in answers:
        for each in answer.classes:
            # Quotes show the space that a token begins with.
            label = each.label if each.label and each.label == each.label.strip() else repr(each.label)
            yield (
                answer.input,
                "NaN" if math.isnan(each.probability) else f"{each.probability:.2%}",
                str(each.id),
                label,
            )
