"""Sends a message as a result."""

from google.protobuf.message import Message

from layerscope_server.delivery.outbox import Outbox
from layerscope_server.probes.base import result_head


def send_finding(outbox: Outbox, name: str, message: Message, probe: int = 0) -> None:
    payload = memoryview(message.SerializeToString())
    outbox.put(outbox.cut(result_head(name, probe, "", len(payload), finding={}), payload))
