"""Class labels from a file: one a line, or JSON."""

import json
from pathlib import Path
from typing import Any

from layerscope_models.errors import BadInput
from layerscope_models.text_file import read_text


def read_labels(path: Path) -> tuple[str, ...]:
    text = read_text(path, "label file")
    if path.suffix.lower() == ".json":
        try:
            labels = _from_json(json.loads(text))
        except ValueError as error:
            raise BadInput(
                f"cannot use the label file {str(path)!r}: {error}; "
                'write ["cat", "dog"], {"0": "cat", "1": "dog"} or {"cat": 0, "dog": 1}'
            ) from error
    else:
        labels = [label for line in text.split("\n") if (label := line.strip())]
    if not labels:
        raise BadInput(f"the label file {str(path)!r} is empty: write one label a line")
    return tuple(labels)


def _from_json(data: Any) -> list[str]:
    if isinstance(data, dict):
        if all(type(value) is int for value in data.values()):  # ImageFolder's class_to_idx
            by_index = {index: label for label, index in data.items()}
        elif all(index.isdecimal() for index in data):
            by_index = {int(index): label for index, label in data.items()}
        else:
            raise ValueError("neither its keys nor its values are all whole numbers")
        if gaps := set(range(len(data))) - set(by_index):
            raise ValueError(f"class {min(gaps)} has no label")
        # imagenet_class_index.json pairs each label with its WordNet id.
        data = [label[-1] if isinstance(label, list) and label else label for _, label in sorted(by_index.items())]
    if not isinstance(data, list) or not all(isinstance(label, str | int) for label in data):
        raise ValueError("it is no list of labels")
    return [str(label) for label in data]
