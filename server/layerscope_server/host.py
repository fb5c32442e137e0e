"""What the server runs on."""

import torch

from layerscope.v1 import service_pb2
from layerscope.version import VERSION


def server_info() -> service_pb2.GetServerInfoResponse:
    cudnn = torch.cuda.is_available() and torch.backends.cudnn.is_available()
    return service_pb2.GetServerInfoResponse(
        version=VERSION,
        torch_version=str(torch.__version__),
        cuda_available=torch.cuda.is_available(),
        cuda_version=torch.version.cuda or "",
        cudnn_available=cudnn,
        cudnn_version=str(torch.backends.cudnn.version()) if cudnn else "",
        gpus=[torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
    )
