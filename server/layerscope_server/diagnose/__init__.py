from layerscope.v1 import service_pb2
from layerscope_server.catalogue import Catalogue
from layerscope_server.delivery import Outbox
from layerscope_server.inputs import Blobs


def run_find_nan(catalogue: Catalogue, request: service_pb2.InspectRequest, blobs: Blobs, outbox: Outbox) -> None:
    raise NotImplementedError


def run_compare(catalogue: Catalogue, request: service_pb2.InspectRequest, blobs: Blobs, outbox: Outbox) -> None:
    raise NotImplementedError
