from layerscope.v1 import service_pb2
from layerscope_server.catalogue import Catalogue
from layerscope_server.delivery import Outbox
from layerscope_server.inputs import Blobs


def run_explain(catalogue: Catalogue, request: service_pb2.InspectRequest, blobs: Blobs, outbox: Outbox) -> None:
    raise NotImplementedError


def run_attention(catalogue: Catalogue, request: service_pb2.InspectRequest, blobs: Blobs, outbox: Outbox) -> None:
    raise NotImplementedError
