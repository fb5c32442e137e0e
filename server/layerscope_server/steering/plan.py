"""Reads a `Steering` message."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from layerscope.errors import InvalidInput
from layerscope.options import Region
from layerscope.v1 import steering_pb2
from layerscope.wire.options import decode_options
from layerscope_server.capture.resident import Resident
from layerscope_server.inputs.batch import Batch
from layerscope_server.inputs.blobs import Blobs
from layerscope_server.inputs.reading import read_batch
from layerscope_server.naming.selectors import check_selectors
from layerscope_server.probes.reduction import check_reduction
from layerscope_server.steering.edits import Edit


@dataclass(frozen=True)
class Plan:
    stop_after: str = ""
    target: steering_pb2.Target = field(default_factory=steering_pb2.Target)
    edits: Sequence[Edit] = ()
    donors: list[tuple[Edit, Batch]] = field(default_factory=list)
    """The edits whose other input has yet to be run."""


def read_plan(resident: Resident, message: steering_pb2.Steering, blobs: Blobs) -> Plan:
    blobs.limits.check("edits", len(message.edits))
    check_selectors([message.stop_after, *(item for edit in message.edits for item in edit.layers)], blobs.limits)
    edits, donors = [], []
    for each in message.edits:
        where, kind = decode_options(each.where), each.WhichOneof("change")
        check_reduction(where)
        if (
            not kind
            or not where.keys() <= Region.__optional_keys__
            or all(item.startswith("!") for item in each.layers)
        ):
            raise InvalidInput("an edit is malformed; give it layers, a change, and only samples, channels or tokens")
        edits.append(edit := Edit(list(each.layers), where, kind))
        if kind == "scale":
            edit.factor = each.scale
        elif kind in ("add", "patch"):
            edit.values = blobs.tensor(getattr(each, kind))
        elif kind == "patch_from":
            donors.append((edit, read_batch(resident, each.patch_from, blobs)))
    return Plan(message.stop_after, message.target, edits, donors)
