# An empty TORCH_INDEX gives the GPU variant: torch from the usual index, with CUDA.
FROM python:3.12-slim

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG EXTRAS=server,timm,transformers
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore

RUN pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} torch torchvision

WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY client client
COPY server server
COPY models models
RUN pip install ".[$EXTRAS]"

# /data keeps the certificate and downloaded weights. A new volume takes its owner from the image.
RUN useradd --uid 10001 --home-dir /data --create-home layerscope && mkdir /models /checkpoints
USER 10001
ENV XDG_STATE_HOME=/data/state XDG_CACHE_HOME=/data/cache LAYERSCOPE_SERVER=127.0.0.1:50051
WORKDIR /models
VOLUME /data
EXPOSE 50051

HEALTHCHECK --interval=15s --timeout=10s --start-period=10m CMD ["layerscope", "health", "--timeout", "5"]
ENTRYPOINT ["layerscope", "serve", "--listen", "0.0.0.0:50051", "--checkpoints", "/checkpoints"]
CMD ["lenet"]
